// The ops that only move elements, on host memory. They depend on an element's width, not on its type.
#pragma once

#include "ir/graph.h"

namespace kiln {

/// A dense copy of the elements of `x` at offset + sum(index[axis] * strides[axis]).
Tensor strided_copy(const Tensor& x, Integers shape, Integers strides, int64_t offset = 0);
Tensor transposed(const Tensor& x, std::span<const int64_t> permutation);
/// `x`, or a scalar, with its axes of size 1 repeated.
Tensor expanded(const Tensor& x, const Integers& shape);

/// The position that an index of the node names on an axis of `size`. Fails if there is none.
int64_t checked_index(const Node& node, int64_t index, int64_t size);

/// The result of a node of the class Movement, or of a Scatter.
Tensor move_elements(const Node& node, std::span<const Tensor> inputs, const Bindings& sizes);

}  // namespace kiln
