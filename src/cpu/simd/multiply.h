// The f32 matrix product that matmuls, convolutions and attention are built on.
#pragma once

#include <cstdint>

#include "cpu/simd/finish.h"
#include "cpu/simd/isa.h"

namespace kiln::cpu {

/// Some rows of the left operand times one panel of the right. A row is made of runs of `depth` consecutive elements:
/// one for a matrix, and one for each line of taps for a convolution.
struct PanelProduct {
  int64_t rows, columns, depth;
  const float* left;
  int64_t left_stride;  ///< Between rows, unless they have offsets.
  /// Each line holds `columns`, rounded up to whole vectors. There is one for each element of each run.
  const float* panel;
  float* result;
  int64_t result_stride;
  Finish finish;
  const int64_t* row_offsets = nullptr;
  const int64_t* run_offsets = nullptr;  ///< Null for one run at offset zero.
  int64_t runs = 1;
  /// Memory of the panel's size to bring into the L2 cache meanwhile, a little with each step, or null.
  const float* upcoming = nullptr;
};

/// A block of attention's scores, whose rows have room for whole vectors.
struct Scores {
  float* scores;
  int64_t rows, keys, stride;
  int64_t first_visible;  ///< How many keys the first row sees. Each row sees one more.
  float scale;
  const float* bias;  ///< May be null.
  int64_t bias_stride;
  bool zero_masked_rows;
  float* shares;  ///< One for each row.
};

struct MultiplyKernels {
  int64_t lanes;
  int64_t widest_panel;
  int64_t double_band;
  void (*multiply)(const PanelProduct& product);
  /// Each float of both operands stands for two BF16 that are neighbours in the depth. It needs AVX512-BF16.
  void (*multiply_bf16)(const PanelProduct& product);
  /// Adds rows of f64 times a band, [depth, double_band], to dense `sums` as wide.
  void (*multiply_doubles)(int64_t rows, int64_t depth, const double* left, int64_t left_stride, const double* band,
                           double* sums);
  /// Leaves scores that, times their row's share, are softmax(scale * scores + bias).
  void (*exponentiate)(const Scores& block);
};

const MultiplyKernels& multiply_kernels(Isa isa);

}  // namespace kiln::cpu
