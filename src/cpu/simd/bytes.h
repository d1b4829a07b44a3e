// The product of u8 rows and i8 panels, summed exactly in 32 bits by VNNI.
#pragma once

#include <cstdint>

#include "cpu/simd/multiply.h"

namespace kiln::cpu {

/// x * scale[column] + shift[column]. Both have room for whole vectors.
struct ColumnScaling {
  const float* scale;
  const float* shift;
};

/// What becomes of the sums, in this order. Bytes are read and written only where the columns are whole vectors.
struct ByteFinish {
  ColumnScaling scaling;
  /// If `rescaling` has a scale, values are clamped, rounded and scaled again: a model may quantise ahead of an Add.
  float lowest_level, highest_level;
  ColumnScaling rescaling;
  const uint8_t* residual;  ///< May be null. It is laid out as the result is, and may be the result.
  const float* residual_scale;
  /// Here come the residual and the clamp of the product's Finish. Then, unless this is null, the result is rounded,
  /// moved by the zero point, saturated and stored here in place of the product's own.
  uint8_t* levels;
  int zero_point;
};

/// Each float of both operands stands for four bytes that are neighbours in the depth. Rows and runs have offsets.
struct ByteProduct : PanelProduct {
  ByteFinish bytes;
};

using MultiplyBytes = void (*)(const ByteProduct& product);

/// Null where the processor has no VNNI for these vectors.
MultiplyBytes byte_kernel(Isa isa);

}  // namespace kiln::cpu
