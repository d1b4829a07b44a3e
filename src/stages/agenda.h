#pragma once

#include <functional>

#include "ir/graph.h"

namespace kiln {

/// Whether a symbol is bound.
using IsKnown = std::function<bool(const std::string&)>;

/// A graph's requirements, found by their symbols. Each list keeps the graph's order.
class Agenda {
 public:
  Agenda(std::span<const Requirement> requirements, const IsKnown& is_known);

  void learn(const std::string& symbol);
  /// Those whose symbols have all become known since the last call.
  std::vector<Requirement> take_due();
  /// Those that mention no other symbols.
  std::vector<Requirement> within(const Bindings& symbols) const;

 private:
  using Numbers = std::vector<size_t>;

  std::vector<Requirement> listed(Numbers numbers) const;

  std::span<const Requirement> requirements_;
  std::vector<std::set<std::string>> symbols_;  ///< Of each requirement.
  std::vector<int> unknown_counts_;
  std::unordered_map<std::string, Numbers> awaiting_;
  std::unordered_map<std::string, Numbers> by_rarest_symbol_;
  Numbers due_;
};

}  // namespace kiln
