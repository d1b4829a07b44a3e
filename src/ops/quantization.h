// Linear quantisation: a level stands for (level - zero_point) * scale. Scales and zero points broadcast.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// The nearest levels, with ties to even, saturated to the type of `zero_point`: an integer of 8 or 16 bits, or f8.
Value quantize(Value x, Value scale, Value zero_point);
/// The levels may have any type, and the result is f32. Products of what this gives run on 8-bit kernels.
Value dequantize(Value levels, Value scale, Value zero_point);
Value fake_quantize(Value x, Value scale, Value zero_point);

struct Quantized {
  Value levels, scale, zero_point;
};

/// To u8, with the one scale that spans zero and all of `x`.
Quantized quantize_dynamically(Value x);

}  // namespace kiln
