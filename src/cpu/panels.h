#pragma once

#include <algorithm>

#include "base/tensor.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/multiply.h"

namespace kiln::cpu {

/// The layout of a product's right operand, [depth, columns]: bands of columns one after another, each with a line of
/// whole vectors for each step of the depth. No band spans two groups of columns. It does not depend on the left
/// operand.
class Panels {
 public:
  Panels(Isa isa, int64_t depth, int64_t columns, int64_t groups = 1);

  int64_t count() const { return groups_ * in_group_; }
  /// The floats that all panels take.
  int64_t size() const { return groups_ * group_size(); }
  int64_t group(int64_t panel) const { return groups_ == 1 ? 0 : panel / in_group_; }
  int64_t first_column(int64_t panel) const { return group(panel) * group_columns_ + start_in_group(panel); }
  int64_t columns(int64_t panel) const { return std::min(width_, group_columns_ - start_in_group(panel)); }
  /// The floats that one step of the depth takes.
  int64_t line(int64_t panel) const { return round_up(columns(panel), lanes_); }
  int64_t offset(int64_t panel, int64_t step = 0) const {
    return group(panel) * group_size() + start_in_group(panel) * depth_ + step * line(panel);
  }

  /// A matrix of f32 anywhere in memory.
  struct Source {
    const float* data;
    int64_t depth_stride, column_stride;
  };
  void pack(const Source& matrix, float* to) const;
  /// Packs `steps` lines of one panel.
  void pack(const Source& matrix, int64_t panel, int64_t first_step, int64_t steps, float* to) const;

 private:
  int64_t group_size() const { return depth_ * round_up(group_columns_, lanes_); }
  int64_t start_in_group(int64_t panel) const { return (panel - group(panel) * in_group_) * width_; }

  CopyKernel copy_;
  int64_t lanes_, depth_, groups_, group_columns_, width_, in_group_;
};

}  // namespace kiln::cpu
