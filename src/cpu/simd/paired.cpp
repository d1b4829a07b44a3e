#include "cpu/simd/paired.h"

#include <array>
#include <bit>
#include <utility>

#include "base/tensor.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/paired.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/tile-inl.h"

// Sixteen registers cannot hold a tile that is worth it.
#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = kPairedColumns / kLanes;

/// The root mean square, or the largest magnitude where squares leave the range of a float.
HWY_INLINE float magnitude_of(const float* row, const float* factors, int64_t depth) {
  Vector squares[2] = {splat(0), splat(0)};
  for (int64_t k = 0; k < depth; k += kLanes) {
    const Lanes lanes(depth - k);
    const Vector x = lanes.load(row + k) * lanes.load(factors + k);
    squares[0] = hn::MulAdd(x, x, std::exchange(squares[1], squares[0]));
  }
  const float sum = hn::GetLane(hn::SumOfLanes(kFloats, squares[0] + squares[1]));
  if (HWY_LIKELY(sum > 1e-30F && sum < 1e38F)) return hn::GetLane(hn::Sqrt(splat(sum * 2 / static_cast<float>(depth))));
  Vector largest = splat(0);
  for (int64_t k = 0; k < depth; k += kLanes) {
    const Lanes lanes(depth - k);
    largest = hn::Max(largest, hn::Abs(lanes.load(row + k) * lanes.load(factors + k)));
  }
  const float peak = hn::GetLane(hn::MaxOfLanes(kFloats, largest));
  return peak == 0 ? 0 : std::clamp(peak, 0x1p-126F, 0x1p126F);
}

void pair(const float* row, const float* upcoming, const float* factors, int64_t depth, PairedRow& to) {
  // A power of two, so that scaling is exact.
  to.scale = std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude_of(row, factors, depth)) & 0x7f800000);
  const Vector shrink = splat(to.scale == 0 ? 0 : 1 / to.scale);
  const int64_t steps = ceil_divide(depth, 3);
  Vector pairs = splat(0);
  for (int64_t step = 0; step < steps; step += kLanes) {
    Vector x[3];
    KILN_UNROLL
    for (int third = 0; third < 3; ++third) {
      __builtin_prefetch(upcoming + 3 * step + third * kLanes, 0, 2);
      const int64_t k = third * steps + step;
      const Lanes lanes(std::clamp<int64_t>(depth - k, 0, steps - step));
      x[third] = lanes.load(row + k) * lanes.load(factors + k) * shrink;
    }
    pairs = hn::MulAdd(x[0], x[1], pairs);
    hn::StoreInterleaved3(x[0], x[1], x[2], kFloats, to.triples + 3 * step);
  }
  to.triples[3 * steps] = hn::GetLane(hn::SumOfLanes(kFloats, pairs));
  to.triples[3 * steps + 1] = to.triples[3 * steps + 2] = 0;
}

template <int kRows>
void multiply_tile(const PairedProduct& product, int64_t first_row, Prefetch prefetch) {
  prefetch_tile<kRows, kVectors>(product, first_row);
  Vector sums[kRows][kVectors];
  KILN_UNROLL
  for (int index = 0; index < kRows * kVectors; ++index) sums[index / kVectors][index % kVectors] = splat(0);
  const PairedRow* left = product.left + first_row;
  const float* line = product.panel + kPairedColumns;
  for (int64_t at = 0, end = 3 * product.steps; at <= end; at += 3, line += 3 * kPairedColumns) {
    Vector right[3][kVectors];
    KILN_UNROLL
    for (int index = 0; index < 3 * kVectors; ++index)
      right[index / kVectors][index % kVectors] = load(line + index * kLanes);
    prefetch.advance<3>();
    KILN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      // The plain term is another row's, so that no sum waits for itself.
      const int other = (row + kRows / 2) % kRows;
      const Vector first = splat(left[row].triples[at]);
      const Vector second = splat(left[row].triples[at + 1]);
      KILN_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[row][v] = hn::MulAdd(first + right[1][v], second + right[0][v], sums[row][v]);
      const Vector third = splat(left[other].triples[at + 2]);
      KILN_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[other][v] = hn::MulAdd(third, right[2][v], sums[other][v]);
    }
  }

  const Lanes lanes[kVectors] = {Lanes(product.columns), Lanes(std::max<int64_t>(product.columns - kLanes, 0))};
  KILN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Vector scale = load(product.panel + v * kLanes);
    const Vector bias = load_bias(product.finish, lanes[v], v * kLanes);
    KILN_UNROLL
    for (int row = 0; row < kRows; ++row) sums[row][v] = hn::MulAdd(sums[row][v] * scale, splat(left[row].scale), bias);
  }
  store_tile(sums, lanes, product.finish, product.result, first_row, product.result_stride);
}

template <int... kRow>
void multiply_tiles(const PairedProduct& product, std::integer_sequence<int, kRow...> /*rows*/) {
  constexpr std::array kTiles{multiply_tile<kRow + 1>...};
  run_tiles(kTiles, product, product.steps + 1, 3 * kPairedColumns);
}

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
void kiln::cpu::pair_row(const float* row, const float* upcoming, const float* factors, int64_t depth, PairedRow& to) {
  N_AVX3::pair(row, upcoming, factors, depth, to);
}

void kiln::cpu::multiply_paired(const PairedProduct& product) {
  N_AVX3::multiply_tiles(product, std::make_integer_sequence<int, kPairedRows>());
}
#endif
