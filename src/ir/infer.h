#pragma once

#include "ir/graph.h"

namespace kiln {

/// The result types of a node. Fails if the node is malformed, so every node of a graph is valid by construction.
/// What the types assume of dynamic sizes becomes a requirement of `graph`.
std::vector<Type> infer_types(Graph& graph, Op op, const Values& inputs, const Attributes& attributes,
                              const Graph* body);

}  // namespace kiln
