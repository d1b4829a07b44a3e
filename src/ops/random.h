// Random numbers as a hash of a seed and a position, so that they need no state and agree on every device.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// In [0, 1), as f32 or f64. `seed` is a u64 scalar.
Value random_uniform(Value seed, const Shape& shape, DType dtype);
/// With mean 0 and variance 1.
Value random_normal(Value seed, const Shape& shape, DType dtype);
/// `count` classes for each row of `logits` [rows, classes], as i64.
Value random_classes(Value seed, Value logits, const Size& count);

}  // namespace kiln
