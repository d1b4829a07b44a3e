#pragma once

#include <functional>
#include <string>
#include <vector>

#include "import/inputs.h"

namespace kiln {

/// Collects what keeps a model from being imported, so that one error can list it all.
class Blockers {
 public:
  /// Runs `action`. If it fails, records why and where, and returns false.
  bool attempt(const std::string& place, const std::function<void()>& action);
  bool empty() const { return blockers_.empty(); }
  /// For an Undecided.
  void declare_output(std::string_view name, DType dtype);
  /// Fails with every blocker, if there is one, or throws Undecided if hints would remove them all.
  /// Otherwise tidies the graph, which is then ready for the passes.
  void finish(Graph& graph);

 private:
  struct Blocker {
    std::string reason;
    std::vector<std::string> places;
    bool lacks_hints = false;
  };

  std::vector<Blocker> blockers_;
  std::map<std::string, size_t> positions_;  ///< Among those, by reason.
  std::set<std::pair<size_t, std::string>> reported_;
  Needs needs_;
  std::vector<std::pair<std::string, Type>> outputs_;
};

}  // namespace kiln
