// A matrix product in fewer multiplications, by Winograd's identity of 1968:
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are summed once for a row and once for a column. A pair then costs two additions and one
// multiply-add, so a core whose adders work beside its multipliers keeps all four busy on one pair and one plain term.
// Each step of the kernel is such a triple, made of the elements j, steps + j and 2 steps + j of the depth, and one
// more step subtracts the two sums. Both operands are scaled to a mean square near 1, or the smaller would be rounded
// away.
#pragma once

#include <cstdint>

#include "cpu/simd/finish.h"

namespace kiln::cpu {

inline constexpr int64_t kPairedRows = 8;      ///< Of a tile.
inline constexpr int64_t kPairedColumns = 32;  ///< Of a panel.
inline constexpr int64_t kPairedDepth = 768;   ///< At most.

/// A row of the left operand, as triples.
struct alignas(64) PairedRow {
  float triples[kPairedDepth + 47];
  float scale;
};

struct PairedProduct {
  const PairedRow* left;
  int64_t rows, columns;
  int64_t steps;  ///< Without the last.
  /// The columns' scales, then [steps + 1, 3, kPairedColumns]. The last step is (-1, the sum of b0 b1, 0).
  const float* panel;
  const float* upcoming;  ///< Another panel, to bring into the L2 cache meanwhile.
  float* result;
  int64_t result_stride;
  Finish finish;
};

// These need AVX-512.

/// Each element of the row is multiplied by its factor. The upcoming row is prefetched.
void pair_row(const float* row, const float* upcoming, const float* factors, int64_t depth, PairedRow& to);
void multiply_paired(const PairedProduct& product);

}  // namespace kiln::cpu
