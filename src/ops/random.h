// Random numbers as a hash of a seed and a position, so that they need no state and agree on every device.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// The given seed. With none, the host draws a new one in each run, and in each iteration of a loop.
Value random_seed(Graph& graph, std::optional<int64_t> given);

/// In [0, 1), as f32 or f64.
Value random_uniform(Value seed, const Shape& shape, DType dtype);
/// With mean 0 and variance 1.
Value random_normal(Value seed, const Shape& shape, DType dtype);
/// `count` classes for each row of `logits` [rows, classes], as i64.
Value random_classes(Value seed, Value logits, const Size& count);

}  // namespace kiln
