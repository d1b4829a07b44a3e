#pragma once

#include "ir/graph.h"

namespace kiln {

/// Floats lie in [-1, 1), and other types are 0 or 1.
std::vector<Tensor> seeded_inputs(const Graph& graph, const Bindings& sizes);
/// The difference as a relative L2 norm, or infinity unless NaNs and infinities match.
double relative_error(const Tensor& actual, const Tensor& expected);

/// Interprets both graphs on seeded inputs, and gives the largest difference among their outputs as a relative L2 norm.
/// NaNs and infinities must match. Throws if the sizes break a requirement of `after`. NonZero adds to `sizes`.
double change_in_results(const Graph& before, const Graph& after, Bindings& sizes);

}  // namespace kiln
