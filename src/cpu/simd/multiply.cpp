#include "cpu/simd/multiply.h"

#include <array>
#include <utility>

#include "base/tensor.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/multiply.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3
/// Each lane holds two BF16, whose products are both added. Highway has no op for it, nor a target.
HWY_INLINE Vector multiply_add_pairs(Vector a, Vector b, Vector sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}
#endif

HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) { return hn::MulAdd(a, b, sum); }

template <auto kMultiplyAdd, int kRows, int kVectors>
void multiply_tile(const PanelProduct& product, int64_t first_row, Prefetch prefetch) {
  prefetch_tile<kRows, kVectors>(product, first_row);
  Lanes lanes[kVectors];
  lanes[kVectors - 1] = Lanes(product.columns - (kVectors - 1) * kLanes);
  Vector sums[kRows][kVectors];
  KILN_UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    const Vector bias = load_bias(product.finish, lanes[vector], vector * kLanes);
    KILN_UNROLL
    for (int row = 0; row < kRows; ++row) sums[row][vector] = bias;
  }
  accumulate_tile<kMultiplyAdd>(sums, product, first_row, prefetch);
  store_tile(sums, lanes, product.finish, product.result, first_row, product.result_stride);
}

template <auto kMultiplyAdd, int kVectors, int... kRow>
void multiply_tiles(const PanelProduct& product, std::integer_sequence<int, kRow...> /*rows*/) {
  constexpr std::array kTiles{multiply_tile<kMultiplyAdd, kRow + 1, kVectors>...};
  run_tiles(kTiles, product, product.runs * product.depth, kVectors * kLanes);
}

template <auto kMultiplyAdd, int kVectors = kMostVectors>
void multiply(const PanelProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kLanes) return multiply<kMultiplyAdd, kVectors - 1>(product);
  }
  multiply_tiles<kMultiplyAdd, kVectors>(product, std::make_integer_sequence<int, most_rows(kVectors)>());
}

constexpr hn::ScalableTag<double> kDoubles;
constexpr int64_t kDoubleLanes = hn::MaxLanes(kDoubles);

template <int kRows = most_rows(kMostVectors)>
void multiply_doubles(int64_t rows, int64_t depth, const double* left, int64_t left_stride, const double* band,
                      double* sums) {
  constexpr int kTile = kRows * kMostVectors;
  for (; rows >= kRows; rows -= kRows, left += kRows * left_stride, sums += kTile * kDoubleLanes) {
    hn::Vec<decltype(kDoubles)> tile[kTile];
    KILN_UNROLL
    for (int index = 0; index < kTile; ++index) tile[index] = hn::LoadU(kDoubles, sums + index * kDoubleLanes);
    for (int64_t k = 0; k < depth; ++k) {
      KILN_UNROLL
      for (int index = 0; index < kTile; ++index) {
        const auto right = hn::LoadU(kDoubles, band + (k * kMostVectors + index % kMostVectors) * kDoubleLanes);
        tile[index] = hn::MulAdd(hn::Set(kDoubles, left[index / kMostVectors * left_stride + k]), right, tile[index]);
      }
    }
    KILN_UNROLL
    for (int index = 0; index < kTile; ++index) hn::StoreU(tile[index], kDoubles, sums + index * kDoubleLanes);
  }
  if constexpr (kRows > 1) multiply_doubles<1>(rows, depth, left, left_stride, band, sums);
}

/// Calls visit(first, lanes) for each vector of `count` elements.
template <typename Visit>
HWY_INLINE void for_each_vector(int64_t count, const Visit& visit) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) visit(first, Lanes());
  if (first < count) visit(first, Lanes(count - first));
}

// Each phase takes all rows before the next starts, so that one row's sum across lanes overlaps the next row's work.
void exponentiate(const Scores& given) {
  const Scores block = given;
  const Vector lowest = splat(-std::numeric_limits<float>::infinity());
  const auto visible = [&](int64_t row) { return std::min(block.first_visible + row, block.keys); };
  for (int64_t row = 0; row < block.rows; ++row) {
    float* scores = block.scores + row * block.stride;
    const float* bias = block.bias + row * block.bias_stride;
    Vector peak = lowest;  // A NaN may be lost from the maximum, but not from the sum.
    for_each_vector(visible(row), [&](int64_t key, const Lanes& lanes) HWY_ATTR {
      const Vector score =
          hn::MulAdd(load(scores + key), splat(block.scale), block.bias != nullptr ? lanes.load(bias + key) : splat(0));
      store(score, scores + key);
      peak = hn::Max(peak, lanes.or_else(score, lowest));
    });
    block.shares[row] = hn::GetLane(hn::MaxOfLanes(kFloats, peak));
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    float* scores = block.scores + row * block.stride;
    const bool is_zero = block.zero_masked_rows && block.shares[row] == hn::GetLane(lowest);
    const Vector peak = splat(is_zero ? 0 : block.shares[row]);
    Vector sum = splat(is_zero ? 1 : 0);
    for_each_vector(visible(row), [&](int64_t key, const Lanes& lanes) HWY_ATTR {
      const Vector raised = lanes.or_else(exp(load(scores + key) - peak), splat(0));
      store(raised, scores + key);
      sum = sum + raised;
    });
    std::fill(scores + visible(row), scores + block.keys, 0.0F);
    block.shares[row] = 1 / hn::GetLane(hn::SumOfLanes(kFloats, sum));
  }
}

constexpr MultiplyKernels kKernels{
    .lanes = kLanes,
    .widest_panel = kMostVectors * kLanes,
    .double_band = kMostVectors * kDoubleLanes,
    .multiply = multiply<multiply_add>,
#if HWY_TARGET == HWY_AVX3
    .multiply_bf16 = multiply<multiply_add_pairs>,
#endif
    .multiply_doubles = multiply_doubles<>,
    .exponentiate = exponentiate,
};

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const kiln::cpu::MultiplyKernels& kiln::cpu::multiply_kernels(Isa isa) { return *KILN_FOR_ISA(isa, kKernels); }
#endif
