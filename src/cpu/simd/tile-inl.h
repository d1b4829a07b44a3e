// What the product kernels share. Highway includes this once for each target, so the guard toggles.
#if defined(KILN_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_TILE_INL
#undef KILN_TILE_INL
#else
#define KILN_TILE_INL
#endif

#include "base/tensor.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {

// The sums take three quarters of the vector registers, and each row's address takes a general one.
inline constexpr int kSums = HWY_TARGET == HWY_AVX3 ? 24 : HWY_TARGET == HWY_AVX2 ? 12 : 4;
inline constexpr int kMostVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int most_rows(int vectors) { return std::min(kSums / vectors, 8); }

/// Brings memory into the L2 cache, `step` bytes at a time.
struct Prefetch {
  uintptr_t address;
  int64_t step;

  template <int kMostLines>
  HWY_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    if (kMostLines > 1 && step > 64) {
      KILN_UNROLL
      for (int line = 1; line < kMostLines; ++line)
        __builtin_prefetch(reinterpret_cast<const void*>(address + 64 * line), 0, 2);
    }
    address += step;
  }
};

/// Runs the product's rows through kernels[n - 1] for n rows at a time, and has them fetch its upcoming panel over all
/// their `steps` of `line` floats. Rows are shared evenly, since a thin tile cannot keep the multipliers busy.
template <typename Kernels, typename Product>
HWY_INLINE void run_tiles(const Kernels& kernels, const Product& product, int64_t steps, int64_t line) {
  const int64_t tiles = ceil_divide(product.rows, kernels.size());
  const int64_t height = product.rows / tiles;
  const int64_t taller = product.rows % tiles;
  Prefetch prefetch{reinterpret_cast<uintptr_t>(product.upcoming), ceil_divide(line * sizeof(float), tiles)};
  if (product.upcoming == nullptr) prefetch = {reinterpret_cast<uintptr_t>(product.panel), 0};
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = height + (tile < taller ? 1 : 0);
    kernels[rows - 1](product, row, prefetch);
    row += rows;
    prefetch.address += prefetch.step * steps;
  }
}

/// Fetches what store_tile will touch, whose rows lie too far apart for the processor to see them coming.
template <int kRows, int kVectors, typename Product>
HWY_INLINE void prefetch_tile(const Product& product, int64_t first_row) {
  for (const float* matrix : {static_cast<const float*>(product.result), product.finish.residual}) {
    if (matrix == nullptr) continue;
    matrix += first_row * product.result_stride;
    KILN_UNROLL
    for (int row = 0; row < kRows; ++row, matrix += product.result_stride) {
      KILN_UNROLL
      for (int column = 0; column < kVectors * kLanes; column += 16) __builtin_prefetch(matrix + column, 0, 2);
    }
  }
}

/// Adds a tile of a PanelProduct to its sums.
template <auto kMultiplyAdd, int kRows, int kVectors, typename Product>
HWY_INLINE void accumulate_tile(Vector (&sums)[kRows][kVectors], const Product& product, int64_t first_row,
                                Prefetch prefetch) {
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
      prefetch.advance<(kVectors * kLanes > 32 ? 2 : 1)>();
      line += kVectors * kLanes;
      KILN_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Vector factor = splat(left[row][at]);
        KILN_UNROLL
        for (int vector = 0; vector < kVectors; ++vector)
          sums[row][vector] = kMultiplyAdd(factor, right[vector], sums[row][vector]);
      }
    } while (++at < end);
  }
}

/// Finishes and stores sums that include the bias.
template <int kRows, int kVectors>
HWY_INLINE void store_tile(Vector (&sums)[kRows][kVectors], const Lanes (&lanes)[kVectors], const Finish& finish,
                           float* result, int64_t first_row, int64_t stride) {
  if (finish.residual != nullptr) {
    const float* residual = finish.residual + first_row * stride;
    KILN_UNROLL
    for (int row = 0; row < kRows; ++row, residual += stride) {
      KILN_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[row][v] = sums[row][v] + lanes[v].load(residual + v * kLanes);
    }
  }
  const Vector low = splat(finish.low);
  const Vector high = splat(finish.high);
  result += first_row * stride;
  KILN_UNROLL
  for (int row = 0; row < kRows; ++row, result += stride) {
    KILN_UNROLL
    for (int v = 0; v < kVectors; ++v) lanes[v].store(at_most(high, at_least(low, sums[row][v])), result + v * kLanes);
  }
}

}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
