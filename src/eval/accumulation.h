// The ops that combine many elements into each one: Reduce, CumSum, MatMul, Conv, ConvTranspose and Pool.
#pragma once

#include "ir/graph.h"

namespace kiln {

/// The op that joins the elements: Add, unless the node says otherwise.
Op combiner_of(const Node& node);
/// The type in which elements of `dtype` accumulate: F64, I64 or U64.
DType accumulator_of(DType dtype);

/// The result of one of these ops. The inputs and the result have the accumulator's type, as has `identity`, the scalar
/// that each result starts from.
Tensor accumulate(const Node& node, std::span<const Tensor> inputs, const Tensor& identity, const Bindings& sizes);

}  // namespace kiln
