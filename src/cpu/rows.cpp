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
  const Value x = node.input(0);
  const std::optional<Window> window =
      node.op() == Op::Conv ? std::optional(Window::from(node.attributes())) : std::nullopt;
  if (window && (window->before != Shape(window->rank()) || window->after != Shape(window->rank()))) {
    starts_ = padded_image(builder, x, dtype, *window);
  } else {
    starts_ = window || dtype != DType::F32 ? builder.dense(x, dtype) : builder.lines(x, dtype);
  }
  run_depth_ = node.input(1).size(window ? -1 : -2);
  if (dtype != DType::F32) {
    starts_.shape.back() = run_depth_ = run_depth_.constant() * byte_size(dtype) / byte_size(DType::F32);
    starts_.strides = dense_strides(starts_.shape);
  }
  if (window) slide(node, *window);
  starts_ = starts_.repeated_over(node.output().shape(), 1);
  starts_.shape.pop_back();
  starts_.strides.pop_back();
}

void Rows::slide(const Node& conv, const Window& window) {
  Integers extent = evaluate(std::span(conv.input(1).shape()).subspan(1, window.rank()));
  // Neighbouring taps on the last axis are consecutive in memory.
  if (window.dilations.back() == 1 && conv.attributes().integer("groups") == 1)
    run_depth_ = run_depth_ * std::exchange(extent.back(), 1);
  run_offsets_.clear();
  for_each_index(extent, [&](const Integers& tap) {
    Size& offset = run_offsets_.emplace_back();
    for (int axis = 0; axis < window.rank(); ++axis)
      offset = offset + starts_.strides[axis + 1] * (tap[axis] * window.dilations[axis]);
  });
  for (int axis = 0; axis < window.rank(); ++axis)
    starts_.strides[axis + 1] = starts_.strides[axis + 1] * window.strides[axis];
}

}  // namespace kiln::cpu
