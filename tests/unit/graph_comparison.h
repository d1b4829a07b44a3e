#pragma once

#include "ir/graph.h"

namespace kiln {

/// Interprets both graphs on seeded inputs, and gives the largest difference among their outputs as a relative L2 norm.
/// NaNs and infinities must match. Throws if the sizes break a requirement of `after`. NonZero adds to `sizes`.
double change_in_results(const Graph& before, const Graph& after, Bindings& sizes);

}  // namespace kiln
