#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace kiln {

/// A value's elements as they lie in the dense memory of `base`: element i is at offset + sum(i[axis] * strides[axis]).
struct View {
  Value base;
  Size offset;
  Shape shape;
  Shape strides;  ///< In elements. Zero on an axis that repeats; meaningless on an axis of size 1.

  static View dense(Value value);
  /// The view after a Reshape, Transpose, Expand or Slice, if strides can express it.
  std::optional<View> through(const Node& movement) const;
  std::optional<View> reshaped(const Shape& new_shape) const;
  bool is_dense() const;
};

/// Reshape, Transpose, Expand and Slice: the ops that a view can express.
constexpr bool is_strided(Op op) { return op >= Op::Reshape && op <= Op::Slice; }

/// Looks back through as many movement ops as strides can express, but not past a value that is `in_memory`.
View view_of(Value value, const std::function<bool(Value)>& in_memory = nullptr);

/// The value whose memory this one shares: a Reshape aliases its operand.
Value without_reshapes(Value value);

/// Axes [from_begin, from_end) of one shape hold the same elements as axes [to_begin, to_end) of another.
struct AxisGroup {
  int from_begin, from_end, to_begin, to_end;
};

/// Cuts a reshape into the smallest groups whose element counts are provably equal. Axes of size 1 that lie between
/// groups belong to none.
std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to);

}  // namespace kiln
