#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// The size at the target's optimum, and at least 1. For judging speed, never for results.
int64_t at_optimum(const Size& size, const Target& target);

/// Rewrites a canonical graph into the operations that the target runs best, and inlines the composites that it does
/// not claim.
void specialize(Graph& graph, const Target& target);

}  // namespace kiln
