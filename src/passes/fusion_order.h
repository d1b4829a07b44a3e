#pragma once

#include <vector>

#include "ir/graph.h"

namespace kiln {

/// The nodes that run when the engine does, each after its operands and its counters. An operand that is broadcast
/// comes before those that are not, so that it is ready when their anchor runs.
std::vector<const Node*> run_order(const Graph& graph);

}  // namespace kiln
