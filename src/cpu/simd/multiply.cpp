#include "cpu/simd/multiply.h"

#include <array>
#include <utility>

#include "base/tensor.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/multiply.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

// The sums take three quarters of the vector registers, and each row's address takes a general one.
constexpr int kSums = HWY_TARGET == HWY_AVX3 ? 24 : HWY_TARGET == HWY_AVX2 ? 12 : 4;
constexpr int kMostVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int most_rows(int vectors) { return std::min(kSums / vectors, 8); }

/// Where the next prefetch goes, and how far each step of the depth moves it.
struct Prefetch {
  uintptr_t address;
  int64_t step;
};

template <int kRows, int kVectors>
void multiply_tile(const PanelProduct& product, int64_t first_row, Prefetch prefetch) {
  Vector sums[kRows][kVectors];
  KILN_UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    const Lanes lanes(vector + 1 < kVectors ? kLanes : product.columns - vector * kLanes);
    const Vector bias = load_bias(product.finish, lanes, vector * kLanes);
    KILN_UNROLL
    for (int row = 0; row < kRows; ++row) sums[row][vector] = bias;
  }
  const float* left[kRows];
  KILN_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const int64_t index = first_row + row;
    left[row] =
        product.left + (product.row_offsets != nullptr ? product.row_offsets[index] : index * product.left_stride);
  }

  const float* line = product.panel;
  for (int64_t run = 0; run < product.runs; ++run) {
    int64_t at = product.run_offsets != nullptr ? product.run_offsets[run] : 0;
    const int64_t end = at + product.depth;
    do {
      Vector right[kVectors];
      KILN_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) right[vector] = load(line + vector * kLanes);
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch.address), 0, 2);
      if constexpr (kVectors * kLanes > 32)
        __builtin_prefetch(reinterpret_cast<const void*>(prefetch.address + 64), 0, 2);
      prefetch.address += prefetch.step;
      line += kVectors * kLanes;
      KILN_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Vector factor = splat(left[row][at]);
        KILN_UNROLL
        for (int vector = 0; vector < kVectors; ++vector)
          sums[row][vector] = hn::MulAdd(factor, right[vector], sums[row][vector]);
      }
    } while (++at < end);
  }

  const Finish finish = product.finish;
  const int64_t stride = product.result_stride;
  float* result = product.result;
  const Lanes all(kLanes);
  const Lanes last(product.columns - (kVectors - 1) * kLanes);
  KILN_UNROLL
  for (int row = 0; row < kRows; ++row) {
    KILN_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      store_finished(sums[row][vector], finish, vector + 1 < kVectors ? all : last, result,
                     (first_row + row) * stride + vector * kLanes);
    }
  }
}

template <int kVectors, int... kRow>
void multiply_tiles(const PanelProduct& product, std::integer_sequence<int, kRow...> /*rows*/) {
  constexpr std::array kTiles{multiply_tile<kRow + 1, kVectors>...};
  // Rows are shared evenly, since a thin tile cannot keep the multipliers busy.
  const int64_t tiles = ceil_divide(product.rows, kTiles.size());
  const int64_t height = product.rows / tiles;
  const int64_t taller = product.rows % tiles;
  const int64_t line_bytes = kVectors * kLanes * sizeof(float);
  Prefetch prefetch{reinterpret_cast<uintptr_t>(product.upcoming), ceil_divide(line_bytes, tiles)};
  if (product.upcoming == nullptr) prefetch = {reinterpret_cast<uintptr_t>(product.panel), 0};
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = height + (tile < taller ? 1 : 0);
    kTiles[rows - 1](product, row, prefetch);
    row += rows;
    prefetch.address += prefetch.step * product.runs * product.depth;
  }
}

template <int kVectors = kMostVectors>
void multiply(const PanelProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kLanes) return multiply<kVectors - 1>(product);
  }
  multiply_tiles<kVectors>(product, std::make_integer_sequence<int, most_rows(kVectors)>());
}

void softmax(const ScoreRow& row) {
  const auto [scores, bias, visible, count, scale, zero_if_masked] = row;
  const Vector lowest = splat(-std::numeric_limits<float>::infinity());
  const int64_t whole = visible / kLanes * kLanes;
  const Lanes tail(visible - whole);
  const auto for_each_vector = [whole, visible = visible, &tail](const auto& visit) HWY_ATTR {
    for (int64_t key = 0; key < whole; key += kLanes) visit(key, Lanes(kLanes));
    if (whole < visible) visit(whole, tail);
  };
  float* const x = scores;
  const auto score = [x, bias = bias, scale = splat(scale)](int64_t key, const Lanes& lanes) HWY_ATTR {
    return bias != nullptr ? hn::MulAdd(lanes.load(x + key), scale, lanes.load(bias + key))
                           : lanes.load(x + key) * scale;
  };

  // A NaN may be lost from the maximum, but not from the sum.
  Vector peak = lowest;
  for_each_vector([&](int64_t key, const Lanes& lanes) HWY_ATTR {
    const Vector scaled = score(key, lanes);
    lanes.store(scaled, x + key);
    peak = hn::Max(peak, lanes.or_else(scaled, lowest));
  });
  peak = hn::MaxOfLanes(kFloats, peak);
  const bool is_zero = zero_if_masked && hn::GetLane(peak) == hn::GetLane(lowest);
  std::fill(x + (is_zero ? 0 : visible), x + count, 0.0F);
  if (is_zero) return;
  Vector sum = splat(0);
  for_each_vector([&](int64_t key, const Lanes& lanes) HWY_ATTR {
    const Vector raised = exp(lanes.load(x + key) - peak);
    lanes.store(raised, x + key);
    sum = sum + lanes.or_else(raised, splat(0));
  });
  const Vector share = splat(1) / hn::SumOfLanes(kFloats, sum);
  for_each_vector([&](int64_t key, const Lanes& lanes) HWY_ATTR { lanes.store(lanes.load(x + key) * share, x + key); });
}

constexpr MultiplyKernels kKernels{kLanes, kMostVectors* kLanes, multiply<>, softmax};

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const kiln::cpu::MultiplyKernels& kiln::cpu::multiply_kernels(Isa isa) { return *KILN_FOR_ISA(isa, kKernels); }
#endif
