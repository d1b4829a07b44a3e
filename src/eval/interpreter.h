#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// `x` cast to `dtype`, or `x` itself if it has that type.
Tensor converted(const Tensor& x, DType dtype);

/// The results of one node on host tensors. A NonZero sets its symbol in `sizes`.
std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor> inputs, Bindings& sizes);

/// The outputs of a graph. `sizes` binds the symbols of its inputs.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, Bindings& sizes);

/// The elements of a value for which is_constant() holds. A weight itself is not copied. Thread-safe.
Tensor evaluate_constant(Value value);

}  // namespace kiln
