#include "cpu/rows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/movement.h"

namespace kiln::cpu {

BoundRows::BoundRows(BoundArray starts, Integers run_offsets, int64_t run_depth)
    : starts_(std::move(starts)),
      run_offsets_(std::move(run_offsets)),
      run_depth_(run_depth),
      count_(element_count(starts_.shape)) {
  merge_axes(starts_.shape, std::array{&starts_.strides});
}

void BoundRows::find(int64_t first, std::span<int64_t> offsets) const {
  const int64_t length = starts_.shape.back();
  const int64_t stride = starts_.strides.back();
  for (int64_t index = 0; index < std::ssize(offsets);) {
    const int64_t end = std::min(std::ssize(offsets), index + length - (first + index) % length);
    int64_t offset = offset_at(first + index, starts_.shape, starts_.strides);
    for (; index < end; offset += stride) offsets[index++] = offset;
  }
}

Rows::Rows(Builder& builder, const Node& node, DType dtype) : run_offsets_{0} {
  if (node.op() == Op::Conv) {
    read_image(builder, node);
  } else if (dtype == DType::F32) {
    starts_ = builder.lines(node.input(0), dtype);
    run_depth_ = node.input(1).size(0).constant();
  } else {
    starts_ = builder.dense(node.input(0), dtype);
    run_depth_ = node.input(1).size(0).constant() / 2;
    starts_.shape.back() = run_depth_;
    starts_.strides = dense_strides(starts_.shape);
  }
  starts_.shape.pop_back();
  starts_.strides.pop_back();
}

void Rows::read_image(Builder& builder, const Node& conv) {
  const Window window = Window::from(conv.attributes());
  const bool is_padded = window.before != Shape(window.rank()) || window.after != Shape(window.rank());
  starts_ =
      is_padded ? padded_image(builder, conv.input(0), DType::F32, window) : builder.dense(conv.input(0), DType::F32);
  Integers extent = evaluate(std::span(conv.input(1).shape()).subspan(1, window.rank()));
  // Neighbouring taps on the last axis are consecutive in memory.
  run_depth_ = conv.input(1).size(-1).constant() * (window.dilations.back() == 1 ? std::exchange(extent.back(), 1) : 1);
  run_offsets_.clear();
  for_each_index(extent, [&](const Integers& tap) {
    Size& offset = run_offsets_.emplace_back();
    for (int axis = 0; axis < window.rank(); ++axis)
      offset = offset + starts_.strides[axis + 1] * (tap[axis] * window.dilations[axis]);
  });
  starts_.shape = conv.output().shape();
  for (int axis = 0; axis < window.rank(); ++axis)
    starts_.strides[axis + 1] = starts_.strides[axis + 1] * window.strides[axis];
}

}  // namespace kiln::cpu
