#pragma once

#include "cpu/simd/loops.h"
#include "cpu/simd/map.h"

namespace kiln::cpu {

/// Combines the elements of dense blocks of any type.
class Reducer {
 public:
  Reducer() = default;
  Reducer(Isa isa, Op combine, DType dtype);

  void start(void* totals, int64_t count) const;
  /// Combines `count` elements into as many totals.
  void merge(void* totals, const void* elements, int64_t count) const {
    loop_(totals, totals, elements, nullptr, count);
  }
  /// Sets one total for each row.
  void each_row(void* totals, const Block& block, int64_t rows, int64_t columns) const;
  /// Combines each column into its total.
  void each_column(void* totals, const Block& block, int64_t rows, int64_t columns) const;

 private:
  ReduceKernels kernels_{};
  ElementwiseLoop loop_ = nullptr;
  Tensor identity_;
};

}  // namespace kiln::cpu
