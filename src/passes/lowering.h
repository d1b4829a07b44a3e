#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// Rewrites a canonical graph into the operations that the target runs best, and inlines the composites that it does
/// not claim.
void specialize(Graph& graph, const Target& target);

}  // namespace kiln
