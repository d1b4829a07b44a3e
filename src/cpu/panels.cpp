#include "cpu/panels.h"

namespace kiln::cpu {

Panels::Panels(Isa isa, int64_t depth, int64_t columns, int64_t groups)
    : copy_(copy_kernel(isa)),
      lanes_(multiply_kernels(isa).lanes),
      depth_(depth),
      groups_(groups),
      group_columns_(columns / groups),
      width_(round_up(ceil_divide(group_columns_, ceil_divide(group_columns_, multiply_kernels(isa).widest_panel)),
                      lanes_)),
      in_group_(ceil_divide(group_columns_, width_)) {}

void Panels::pack(const Source& matrix, float* to) const {
  for (int64_t panel = 0; panel < count(); ++panel) pack(matrix, panel, 0, depth_, to + offset(panel));
}

void Panels::pack(const Source& matrix, int64_t panel, int64_t first_step, int64_t steps, float* to) const {
  constexpr float kZero = 0;
  const auto& [data, depth_stride, column_stride] = matrix;
  const int64_t used = columns(panel);
  copy_({sizeof(float), steps, used, line(panel), 1, depth_stride, column_stride}, to,
        data + first_step * depth_stride + first_column(panel) * column_stride);
  BlockCopy{sizeof(float), steps, line(panel) - used, line(panel), 1, 0, 0}(to + used, &kZero);
}

}  // namespace kiln::cpu
