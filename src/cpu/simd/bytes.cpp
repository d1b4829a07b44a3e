#include "cpu/simd/bytes.h"

#include <cpuid.h>

#include <array>
#include <utility>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/bytes.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET <= HWY_AVX2

constexpr hn::RebindToSigned<decltype(kFloats)> kIntegers;
constexpr hn::Rebind<uint8_t, decltype(kFloats)> kBytes;
using IntegerVector = hn::Vec<decltype(kIntegers)>;

/// Adds the four products of each lane's unsigned and signed bytes. Highway has no op for it, nor a target.
HWY_INLINE Vector multiply_add_bytes(Vector a, Vector b, Vector sum) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
  return sum;
}

/// Rounds to nearest even, for numbers that fit.
HWY_INLINE IntegerVector nearest(Vector x) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_cvtps_epi32(x.raw)};
#else
  return {_mm256_cvtps_epi32(x.raw)};
#endif
}

template <int kVectors>
HWY_INLINE void store_saturated(const IntegerVector (&levels)[kVectors], uint8_t* to) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kVectors == 4) {
    // Packing works within each 16 bytes, so it leaves a 4 x 4 matrix of words transposed.
    const __m512i packed = _mm512_packus_epi16(_mm512_packs_epi32(levels[0].raw, levels[1].raw),
                                               _mm512_packs_epi32(levels[2].raw, levels[3].raw));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_storeu_si512(to, _mm512_permutexvar_epi32(order, packed));
  }
#endif
  KILN_UNROLL
  for (int v = 0; v < kVectors; ++v) hn::StoreU(hn::DemoteTo(kBytes, levels[v]), kBytes, to + v * kLanes);
}

/// Calls visit(sum, its row, its first column) for each vector of a tile.
template <int kRows, int kVectors, typename Visit>
HWY_INLINE void for_each_sum(Vector (&sums)[kRows][kVectors], const Visit& visit) {
  KILN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    KILN_UNROLL
    for (int row = 0; row < kRows; ++row) visit(sums[row][v], row, v * kLanes);
  }
}

HWY_INLINE Vector scaled(Vector x, const ColumnScaling& by, int64_t column) {
  return hn::MulAdd(x, load(by.scale + column), load(by.shift + column));
}

template <int kRows, int kVectors>
HWY_INLINE void store_levels(Vector (&sums)[kRows][kVectors], const ByteProduct& product, int64_t first_row) {
  constexpr float kBeyondLevels = 1 << 14;
  const int64_t stride = product.result_stride;
  const Vector low = splat(product.finish.low), high = splat(std::min(product.finish.high, kBeyondLevels));
  const IntegerVector zero_point = hn::Set(kIntegers, product.bytes.zero_point);
  if (const float* residual = product.finish.residual) {
    for_each_sum(sums, [&](Vector& sum, int row, int64_t column)
                           HWY_ATTR { sum = sum + load(residual + (first_row + row) * stride + column); });
  }
  uint8_t* to = product.bytes.levels + first_row * stride;
  KILN_UNROLL
  for (int row = 0; row < kRows; ++row, to += stride) {
    IntegerVector levels[kVectors];
    KILN_UNROLL
    for (int v = 0; v < kVectors; ++v) levels[v] = nearest(at_most(high, at_least(low, sums[row][v]))) + zero_point;
    store_saturated(levels, to);
  }
}

template <int kRows, int kVectors>
void multiply_tile(const ByteProduct& product, int64_t first_row, Prefetch prefetch) {
  const int64_t stride = product.result_stride;
  const ByteFinish& finish = product.bytes;
  prefetch_tile<kRows, kVectors>(product, first_row);
  for (const uint8_t* matrix : {finish.residual, static_cast<const uint8_t*>(finish.levels)}) {
    KILN_UNROLL
    for (int row = 0; row < kRows && matrix != nullptr; ++row) __builtin_prefetch(matrix + (first_row + row) * stride);
  }
  Vector sums[kRows][kVectors];
  for_each_sum(sums, [](Vector& sum, int, int64_t) HWY_ATTR { sum = splat(0); });
  accumulate_tile<multiply_add_bytes>(sums, product, first_row, prefetch);

  for_each_sum(sums, [&](Vector& sum, int, int64_t column) HWY_ATTR {
    sum = scaled(hn::ConvertTo(kFloats, hn::BitCast(kIntegers, sum)), finish.scaling, column);
  });
  if (finish.rescaling.scale != nullptr) {
    for_each_sum(sums, [&](Vector& sum, int, int64_t column) HWY_ATTR {
      sum = scaled(hn::Round(clamp(sum, finish.lowest_level, finish.highest_level)), finish.rescaling, column);
    });
  }
  if (finish.residual != nullptr) {
    for_each_sum(sums, [&](Vector& sum, int row, int64_t column) HWY_ATTR {
      const auto bytes = hn::LoadU(kBytes, finish.residual + (first_row + row) * stride + column);
      sum = hn::MulAdd(hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, bytes)), load(finish.residual_scale + column),
                       sum);
    });
  }
  if (finish.levels != nullptr) return store_levels(sums, product, first_row);
  Lanes lanes[kVectors];
  lanes[kVectors - 1] = Lanes(product.columns - (kVectors - 1) * kLanes);
  store_tile(sums, lanes, product.finish, product.result, first_row, stride);
}

template <int kVectors, int... kRow>
void multiply_tiles(const ByteProduct& product, std::integer_sequence<int, kRow...> /*rows*/) {
  constexpr std::array kTiles{multiply_tile<kRow + 1, kVectors>...};
  run_tiles(kTiles, product, product.runs * product.depth, kVectors * kLanes);
}

template <int kVectors>
void multiply(const ByteProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kLanes) return multiply<kVectors - 1>(product);
  }
  multiply_tiles<kVectors>(product, std::make_integer_sequence<int, most_rows(kVectors)>());
}

constexpr MultiplyBytes kKernel = multiply<kMostVectors>;
#else
constexpr MultiplyBytes kKernel = nullptr;
#endif

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kiln::cpu::MultiplyBytes kiln::cpu::byte_kernel(Isa isa) {
  static const unsigned features = [] {
    unsigned found = 0, unused = 0;
    __get_cpuid_count(7, 1, &found, &unused, &unused, &unused);
    return found;
  }();
  const bool has_vnni = isa == Isa::Avx512 ? __builtin_cpu_supports("avx512vnni") != 0 : (features & bit_AVXVNNI) != 0;
  return has_vnni ? *KILN_FOR_ISA(isa, kKernel) : nullptr;
}
#endif
