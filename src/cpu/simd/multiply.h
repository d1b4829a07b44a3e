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

/// Turns a row of scores into softmax(scale * score + bias) over the first `visible`, and zeros up to `count`.
struct ScoreRow {
  float* scores;
  const float* bias;  ///< May be null.
  int64_t visible, count;
  float scale;
  bool zero_if_masked;  ///< Where all are minus infinity.
};

struct MultiplyKernels {
  int64_t lanes;
  int64_t widest_panel;
  void (*multiply)(const PanelProduct& product);
  void (*softmax)(const ScoreRow& row);
};

const MultiplyKernels& multiply_kernels(Isa isa);

}  // namespace kiln::cpu
