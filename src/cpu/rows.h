// The left operand of a product. For a convolution, each pixel of the result has a row, which
// is read from the padded image where it lies.
#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// A row is made of runs of consecutive f32: one for a matrix, and one for each line of a filter's taps.
class BoundRows {
 public:
  BoundRows(BoundArray starts, Integers run_offsets, int64_t run_depth);

  int64_t count() const { return count_; }
  const Integers& run_offsets() const { return run_offsets_; }
  int64_t run_depth() const { return run_depth_; }
  const float* data(const Frame& frame) const { return starts_.data<float>(frame); }
  /// Where each of the rows from `first` on starts in `data`.
  void find(int64_t first, std::span<int64_t> offsets) const;

 private:
  BoundArray starts_;
  Integers run_offsets_;
  int64_t run_depth_;
  int64_t count_;
};

class Rows {
 public:
  /// Of a MatMul or a Conv, for its first group. Narrower types go several to a float, and must fill it.
  Rows(Builder& builder, const Node& node, DType dtype = DType::F32);
  BoundRows at(const Bindings& sizes) const {
    return {starts_.at(sizes), evaluate(run_offsets_, sizes), run_depth_.evaluate(sizes)};
  }

 private:
  void slide(const Node& conv, const Window& window);

  Array starts_;
  Shape run_offsets_;
  Size run_depth_;
};

}  // namespace kiln::cpu
