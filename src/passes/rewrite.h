#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// Gives a value that equals the node's one result in every valid run, or nothing. It may build nodes and abandon them.
/// The value may read the node's result directly, but not through other new nodes.
using Rewrite = std::function<std::optional<Value>(const Node&)>;

/// Applies the rewrites, the earlier ones first, to each node with one result until none applies, and says whether any
/// did. New nodes take the origin of the node that they replace. Nodes whose operands change are folded again, equal
/// nodes are merged and dead ones erased. Fails if the rewrites undo each other without end.
bool rewrite(Graph& graph, std::string_view pass, const std::vector<Rewrite>& rewrites);

/// Replaces `old` by a value with the same elements, whose sizes may be spelled differently.
void substitute(Value old, Value replacement);

/// Prints the graph to standard error if the variable TENSORKILN_DUMP is "all" or the name of this pass.
void dump_after(std::string_view pass, const Graph& graph);

}  // namespace kiln
