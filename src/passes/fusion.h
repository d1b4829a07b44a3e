#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// Puts all the work of a graph into Fused nodes, as ir/region.h describes, storing values as the target asks.
/// The graph holds no composites but those that the target claims.
void fuse(Graph& graph, const Target& target);

}  // namespace kiln
