#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// The nodes that run when the engine does, in an order that suits fusion.
class RunOrder {
 public:
  explicit RunOrder(const Graph& graph);

  /// Each node comes after its operands and its counters. An operand that is broadcast comes before those that are not,
  /// so that it is ready when their anchor runs.
  const std::vector<const Node*>& nodes() const { return nodes_; }
  /// The results of the NonZeros whose symbols the node's attributes mention.
  Values counters(const Node& node) const;

 private:
  Values predecessors(const Node& node) const;

  std::map<std::string, Value> counters_;
  std::vector<const Node*> nodes_;
};

}  // namespace kiln
