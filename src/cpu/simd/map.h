// Elementwise and reducing kernels over blocks of f32.
#pragma once

#include <vector>

#include "cpu/simd/isa.h"
#include "ir/op.h"

namespace kiln::cpu {

/// Rows of elements, `stride` elements apart. If it `repeats`, each row is one element that stands for all columns.
struct Block {
  void* data;
  int64_t stride;
  bool repeats = false;

  /// Where a row starts, for elements of `width` bytes.
  void* row(int64_t index, int64_t width) const { return static_cast<char*>(data) + index * stride * width; }
};

/// The result may be one of the operands.
using MapKernel = void (*)(const Block& result, const Block* operands, int64_t rows, int64_t columns);

/// Their blocks do not repeat.
struct ReduceKernels {
  /// Sets one total for each row.
  void (*each_row)(float* totals, const Block& block, int64_t rows, int64_t columns);
  /// Combines each column into its total.
  void (*each_column)(float* totals, const Block& block, int64_t rows, int64_t columns);
};

/// One kernel for several ops, each of which takes the result of the one before.
struct Chain {
  struct Link {
    Op op;
    int position = 0;  ///< Of that result among the operands. Either will do for Add and Multiply.
  };
  std::vector<Link> links;
  /// Its operands are those of the first op, and then the other operands of each later one.
  MapKernel kernel;
};

struct MapKernels {
  /// Null where the op has no kernel.
  MapKernel (*of)(Op op);
  /// Longer ones first.
  std::vector<Chain> (*chains)();
  ReduceKernels (*reduce_by)(Op combine);
  /// Whether some finite element would round to an infinity in f16.
  bool (*overflows_half)(const float* x, int64_t count);

  MapKernel gelu;
  MapKernel gelu_tanh;
};

const MapKernels& map_kernels(Isa isa);

}  // namespace kiln::cpu
