// Windows that slide over each vector of channels by itself: pools, and convolutions whose groups lie within a vector.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/simd/finish.h"
#include "cpu/simd/isa.h"
#include "ir/op.h"

namespace kiln::cpu {

/// A line of the image that a line of the result reads.
struct InputLine {
  const float* pixels;
  const float* filter;  ///< [taps, group width, channels]. Null for a pool.
};

/// Consecutive pixels of one line of the result. Tap t of pixel p reads the pixel p * stride + t * dilation - before
/// of each input line, if that lies in [0, input_width).
struct LineWindow {
  const InputLine* lines;
  int64_t line_count;
  int64_t input_width, channels, group_width;
  int64_t taps, stride, dilation, before;
  int64_t pixels;
  float* result;
  Finish finish;
  std::span<const float> upcoming;  ///< What the next line of the result reads anew, if that is worth fetching.
};

using SlideKernel = void (*)(const LineWindow& window);

struct SlideKind {
  Op combine;  ///< Add or Maximum for a pool, and Multiply for a convolution.
  int64_t group_width, taps, stride, dilation;
};

SlideKernel slide_kernel(Isa isa, const SlideKind& kind);

}  // namespace kiln::cpu
