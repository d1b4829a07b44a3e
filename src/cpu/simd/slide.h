// Windows that slide over each channel by itself: pools and depthwise convolutions.
#pragma once

#include <cstdint>

#include "cpu/simd/finish.h"
#include "cpu/simd/isa.h"
#include "ir/op.h"

namespace kiln::cpu {

/// A line of the image that a line of the result reads.
struct InputLine {
  const float* pixels;
  const float* filter;  ///< [taps, channels]. Null for a pool.
};

/// Consecutive pixels of one line of the result. Tap t of pixel p reads the pixel p * stride + t * dilation - before
/// of each input line, if that lies in [0, input_width).
struct LineWindow {
  const InputLine* lines;
  int64_t line_count;
  int64_t input_width, channels;
  int64_t taps, stride, dilation, before;
  int64_t pixels;
  float* result;
  Finish finish;
};

using SlideKernel = void (*)(const LineWindow& window);

/// `combine` is Add or Maximum for a pool, and Multiply for a convolution.
SlideKernel slide_kernel(Isa isa, Op combine, int64_t taps, int64_t stride, int64_t dilation);

}  // namespace kiln::cpu
