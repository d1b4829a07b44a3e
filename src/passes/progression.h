#pragma once

#include <optional>

#include "ir/graph.h"

namespace kiln {

/// Integers that count along their axes: element i is first + sum(i[axis] * steps[axis]).
struct Progression {
  Size first;
  Shape steps;  ///< Zero on axes of size 1.

  /// What a value built from Iota, sizes and constants holds, if that is a progression.
  static std::optional<Progression> of(Value x);
  /// The first operand of an elementwise node less the second.
  static std::optional<Progression> of_difference(const Node& node);

  /// Holds every element of a value with this shape.
  Range range(const Graph& graph, const Shape& shape) const;
};

}  // namespace kiln
