#include "cpu/reducer.h"

#include <algorithm>
#include <array>

#include "eval/strided.h"

namespace kiln::cpu {

Reducer::Reducer(Isa isa, Op combine, DType dtype)
    : kernels_(dtype == DType::F32 ? map_kernels(isa).reduce_by(combine) : ReduceKernels{}),
      loop_(map_kernels(isa).loop(combine, dtype, dtype)),
      identity_(identity_of(combine, dtype)) {}

void Reducer::start(void* totals, int64_t count) const {
  BlockCopy{byte_size(identity_.dtype()), 1, count, 0, 1, 0, 0}(totals, identity_.data());
}

void Reducer::each_row(void* totals, const Block& block, int64_t rows, int64_t columns) const {
  if (kernels_.each_row != nullptr) return kernels_.each_row(static_cast<float*>(totals), block, rows, columns);
  constexpr int64_t kLanes = 64;
  const int64_t width = byte_size(identity_.dtype());
  const int64_t lanes = std::min(kLanes, columns);
  start(totals, rows);
  for (int64_t row = 0; row < rows; ++row) {
    std::array<int64_t, kLanes> partial;
    start(partial.data(), lanes);
    for (int64_t column = 0; column < columns; column += lanes) {
      merge(partial.data(), advanced(block.row(row, width), column * width), std::min(lanes, columns - column));
    }
    each_column(advanced(totals, row * width), {partial.data(), 1}, lanes, 1);
  }
}

void Reducer::each_column(void* totals, const Block& block, int64_t rows, int64_t columns) const {
  if (kernels_.each_column != nullptr) return kernels_.each_column(static_cast<float*>(totals), block, rows, columns);
  const int64_t width = byte_size(identity_.dtype());
  for (int64_t row = 0; row < rows; ++row) merge(totals, block.row(row, width), columns);
}

}  // namespace kiln::cpu
