#include "ir/view.h"

namespace kiln {

std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to) {
  const int from_rank = static_cast<int>(from.size());
  const int to_rank = static_cast<int>(to.size());
  std::vector<AxisGroup> groups;
  for (int i = 0, j = 0;;) {
    while (i < from_rank && from[i] == 1) ++i;
    while (j < to_rank && to[j] == 1) ++j;
    if (i == from_rank && j == to_rank) return groups;
    // Whatever is left is equal in count, provably or by requirement.
    AxisGroup group{i, from_rank, j, to_rank};
    for (int from_end = from_rank; from_end > i; --from_end) {
      const Size count = product(std::span(from).subspan(i, from_end - i));
      for (int to_end = to_rank; to_end > j; --to_end) {
        if (count != 0 && count == product(std::span(to).subspan(j, to_end - j))) group = {i, from_end, j, to_end};
      }
    }
    groups.push_back(group);
    i = group.from_end;
    j = group.to_end;
  }
}

View View::dense(Value value) { return {value, 0, value.shape(), dense_strides(value.shape())}; }

std::optional<View> View::reshaped(const Shape& new_shape) const {
  View view{base, offset, new_shape, Shape(new_shape.size(), 0)};
  for (const AxisGroup& group : reshape_groups(shape, new_shape)) {
    // The group's axes must act as one axis, with the stride of the innermost.
    std::optional<Size> stride;
    Size inner_count = 1;
    for (int axis = group.from_end - 1; axis >= group.from_begin; --axis) {
      if (shape[axis] == 1) continue;
      if (!stride) stride = strides[axis];
      if (strides[axis] != *stride * inner_count) return std::nullopt;
      inner_count = inner_count * shape[axis];
    }
    Size step = stride.value_or(1);
    for (int axis = group.to_end - 1; axis >= group.to_begin; --axis) {
      view.strides[axis] = step;
      step = step * new_shape[axis];
    }
  }
  return view;
}

std::optional<View> View::through(const Node& movement) const {
  const Attributes& attributes = movement.attributes();
  View view{base, offset, movement.output().shape(), strides};
  switch (movement.op()) {
    case Op::Reshape: return reshaped(view.shape);
    case Op::Transpose:
      for (size_t axis = 0; axis < shape.size(); ++axis)
        view.strides[axis] = strides[attributes.integers("permutation")[axis]];
      return view;
    case Op::Expand:
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] != view.shape[axis]) view.strides[axis] = strides[axis] * min(shape[axis] - 1, 1);
      }
      return view;
    case Op::Slice:
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        view.offset = view.offset + attributes.sizes("starts")[axis] * strides[axis];
        view.strides[axis] = strides[axis] * attributes.integers("steps")[axis];
      }
      return view;
    default: return std::nullopt;
  }
}

bool View::is_dense() const {
  const std::optional<View> flat = reshaped({product(shape)});
  return flat && (flat->strides[0] == 1 || flat->shape[0] == 1);
}

Value without_reshapes(Value value) {
  while (value.op() == Op::Reshape) value = value.producer().input(0);
  return value;
}

View view_of(Value value, const std::function<bool(Value)>& in_memory) {
  std::vector<const Node*> chain;
  for (; is_strided(value.op()) && !(in_memory && in_memory(value)); value = value.producer().input(0)) {
    chain.push_back(&value.producer());
  }
  View view = View::dense(value);
  for (auto step = chain.rbegin(); step != chain.rend(); ++step) {
    std::optional<View> next = view.through(**step);
    // Where strides fail, the operand has to be in memory, and then they never do.
    view = next ? *std::move(next) : *View::dense((*step)->input(0)).through(**step);
  }
  return view;
}

}  // namespace kiln
