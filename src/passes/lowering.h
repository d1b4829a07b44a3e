#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// The size at the target's optimum, and at least 1. For judging speed, never for results. Symbols that have no optimum
/// count as `unknown`, which is large by default: a needless step costs microseconds, and a missing one has no bound.
int64_t at_optimum(const Size& size, const Target& target, int64_t unknown = 256);

/// Replaces the composites that the target does not claim by their bodies.
void inline_composites(Graph& graph, const Target& target);

/// Rewrites a canonical graph into the operations that the target runs best, and inlines the composites that it does
/// not claim.
void specialize(Graph& graph, const Target& target);

}  // namespace kiln
