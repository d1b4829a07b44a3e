#pragma once

#include <algorithm>

#include "base/tensor.h"
#include "cpu/simd/multiply.h"

namespace kiln::cpu {

/// The layout of a product's right operand, [depth, columns]: bands of columns one after another, each with a line of
/// whole vectors for each step of the depth. It does not depend on the left operand.
class Panels {
 public:
  Panels(const MultiplyKernels& kernels, int64_t depth, int64_t columns);

  int64_t count() const { return ceil_divide(columns_, width_); }
  /// The floats that all panels take.
  int64_t size() const { return depth_ * round_up(columns_, lanes_); }
  int64_t first_column(int64_t panel) const { return panel * width_; }
  int64_t columns(int64_t panel) const { return std::min(width_, columns_ - panel * width_); }
  /// Where the panel's line for one step of the depth starts.
  int64_t offset(int64_t panel, int64_t step = 0) const {
    return panel * width_ * depth_ + step * round_up(columns(panel), lanes_);
  }

  void pack(const float* matrix, int64_t depth_stride, int64_t column_stride, float* to) const;

 private:
  int64_t lanes_, depth_, columns_, width_;
};

}  // namespace kiln::cpu
