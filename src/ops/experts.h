#pragma once

#include "ops/builder.h"

namespace kiln {

/// result[m, s] = x[m] . weights[choices[m, s]], for x [M, K], weights [experts, K, N] and choices [M, S].
/// A loop takes one product for each expert that is chosen, over the rows that chose it.
Value multiply_by_experts(Value x, Value weights, Value choices);

}  // namespace kiln
