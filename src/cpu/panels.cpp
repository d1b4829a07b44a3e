#include "cpu/panels.h"

#include "eval/strided.h"

namespace kiln::cpu {

Panels::Panels(const MultiplyKernels& kernels, int64_t depth, int64_t columns)
    : lanes_(kernels.lanes),
      depth_(depth),
      columns_(columns),
      width_(round_up(ceil_divide(columns, ceil_divide(columns, kernels.widest_panel)), lanes_)) {}

void Panels::pack(const float* matrix, int64_t depth_stride, int64_t column_stride, float* to) const {
  constexpr float kZero = 0;
  for (int64_t panel = 0; panel < count(); ++panel) {
    const int64_t used = columns(panel);
    const int64_t line = round_up(used, lanes_);
    float* start = to + offset(panel);
    BlockCopy{sizeof(float), depth_, used, line, 1, depth_stride, column_stride}(
        start, matrix + first_column(panel) * column_stride);
    BlockCopy{sizeof(float), depth_, line - used, line, 1, 0, 0}(start + used, &kZero);
  }
}

}  // namespace kiln::cpu
