#include "cpu/reducer.h"

#include <cstring>

#include "cpu/memory.h"
#include "eval/strided.h"

namespace kiln::cpu {

Reducer::Reducer(Isa isa, Op combine, DType dtype)
    : kernels_(dtype == DType::F32 ? map_kernels(isa).reduce_by(combine) : ReduceKernels{}),
      loop_(wide_loop(isa, combine, dtype, dtype)),
      identity_(identity_of(combine, dtype)) {}

void Reducer::start(void* totals, int64_t count) const {
  BlockCopy{byte_size(identity_.dtype()), 1, count, 0, 1, 0, 0}(totals, identity_.data());
}

void Reducer::each_row(void* totals, const Block& block, int64_t rows, int64_t columns) const {
  static thread_local Workspace workspace;
  constexpr int64_t kShortRow = 8;
  const int64_t width = byte_size(identity_.dtype());
  if (columns <= kShortRow) {
    void* turned = workspace.reserve(rows * columns * width);
    BlockCopy{width, columns, rows, rows, 1, 1, block.stride}(turned, block.data);
    start(totals, rows);
    return each_column(totals, {turned, rows}, columns, rows);
  }
  if (kernels_.each_row != nullptr) return kernels_.each_row(static_cast<float*>(totals), block, rows, columns);
  std::byte* folded = workspace.reserve(columns * width);
  for (int64_t row = 0; row < rows; ++row) {
    const void* from = block.row(row, width);
    for (int64_t count = columns; count > 1; count -= count / 2, from = folded) {
      const int64_t half = count / 2;
      loop_(folded, from, advanced(from, (count - half) * width), nullptr, half);
      if (count % 2 == 1) std::memmove(folded + half * width, advanced(from, half * width), width);
    }
    std::memcpy(advanced(totals, row * width), folded, width);
  }
}

void Reducer::each_column(void* totals, const Block& block, int64_t rows, int64_t columns) const {
  if (kernels_.each_column != nullptr && rows > 1)
    return kernels_.each_column(static_cast<float*>(totals), block, rows, columns);
  const int64_t width = byte_size(identity_.dtype());
  for (int64_t row = 0; row < rows; ++row) merge(totals, block.row(row, width), columns);
}

}  // namespace kiln::cpu
