#include "cpu/simd/winograd.h"

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

/// Multiplies by B transposed, in place.
HWY_INLINE void to_points(Vector (&x)[kPatchInputs]) {
  const Vector two = splat(2);
  const Vector four = splat(4);
  const Vector five = splat(5);
  const Vector even_one = hn::NegMulAdd(four, x[2], x[4]);
  const Vector odd_one = hn::NegMulAdd(four, x[1], x[3]);
  const Vector even_two = x[4] - x[2];
  const Vector odd_two = x[3] - x[1];
  x[0] = hn::MulAdd(four, x[0], hn::NegMulAdd(five, x[2], x[4]));
  x[5] = hn::MulAdd(four, x[1], hn::NegMulAdd(five, x[3], x[5]));
  x[1] = even_one + odd_one;
  x[2] = even_one - odd_one;
  x[3] = hn::MulAdd(two, odd_two, even_two);
  x[4] = hn::NegMulAdd(two, odd_two, even_two);
}

/// Multiplies by A transposed, into the first four.
HWY_INLINE void from_points(Vector (&x)[kPatchInputs]) {
  const Vector even_one = x[1] + x[2];
  const Vector odd_one = x[1] - x[2];
  const Vector even_two = x[3] + x[4];
  const Vector odd_two = x[3] - x[4];
  x[0] = x[0] + even_one + even_two;
  x[1] = hn::MulAdd(splat(2), odd_two, odd_one);
  x[2] = hn::MulAdd(splat(4), even_two, even_one);
  x[3] = hn::MulAdd(splat(8), odd_two, odd_one) + x[5];
}

HWY_INLINE bool lies_in(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
}

void transform_input(const float* image, const Patch& patch, float* points, int64_t point_stride) {
  const auto [top, left, height, width, channels, ahead, step] = patch;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const Lanes lanes(channels - channel);
    Vector columns[kPatchInputs][kPatchInputs];
    for (int y = 0; y < kPatchInputs; ++y) {
      const float* from = image + ((top + y * step) * width + left) * channels + channel;
      const int64_t readable = lies_in(top + y * step, height) ? width : 0;
      Vector line[kPatchInputs];
      KILN_UNROLL
      for (int x = 0; x < kPatchInputs; ++x) {
        line[x] = lies_in(left + x * step, readable) ? lanes.load(from + x * step * channels) : splat(0);
        if (x >= kPatchInputs - kPatchOutputs) __builtin_prefetch(from + ahead + x * step * channels, 0, 2);
      }
      to_points(line);
      KILN_UNROLL
      for (int x = 0; x < kPatchInputs; ++x) columns[x][y] = line[x];
    }
    float* to = points + channel;
    for (const auto& column : columns) {
      Vector line[kPatchInputs] = {column[0], column[1], column[2], column[3], column[4], column[5]};
      to_points(line);
      KILN_UNROLL
      for (int y = 0; y < kPatchInputs; ++y, to += point_stride) lanes.store(line[y], to);
    }
  }
}

void transform_output(const float* points, int64_t point_stride, const Patch& patch, const Finish& given,
                      float* image) {
  const auto [top, left, height, width, channels, ahead, step] = patch;
  const Finish finish = given;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const Lanes lanes(channels - channel);
    const float* from = points + channel;
    Vector lines[kPatchOutputs][kPatchInputs];
    KILN_UNROLL
    for (int x = 0; x < kPatchInputs; ++x) {
      Vector column[kPatchInputs];
      KILN_UNROLL
      for (int y = 0; y < kPatchInputs; ++y, from += point_stride) column[y] = lanes.load(from);
      from_points(column);
      KILN_UNROLL
      for (int y = 0; y < kPatchOutputs; ++y) lines[y][x] = column[y];
    }
    const Vector bias = load_bias(finish, lanes, channel);
    KILN_UNROLL
    for (int y = 0; y < kPatchOutputs; ++y) {
      if (top + y * step >= height) break;
      from_points(lines[y]);
      KILN_UNROLL
      for (int x = 0; x < kPatchOutputs; ++x) {
        if (left + x * step >= width) break;
        const int64_t offset = ((top + y * step) * width + left + x * step) * channels + channel;
        __builtin_prefetch(image + ahead + offset, 1, 2);
        store_finished(lines[y][x] + bias, finish, lanes, image, offset);
      }
    }
  }
}

constexpr WinogradKernels kKernels{transform_input, transform_output};

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const kiln::cpu::WinogradKernels& kiln::cpu::winograd_kernels(Isa isa) { return *KILN_FOR_ISA(isa, kKernels); }
#endif
