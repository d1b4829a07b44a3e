#pragma once

#include "eval/interpreter.h"

namespace kiln {

/// The results of a control node. It sets its symbols in `sizes`.
std::vector<Tensor> evaluate_control(const Node& node, std::span<const Tensor> inputs, Bindings& sizes);
/// The result of a Recur, computed in f64.
Tensor evaluate_recurrence(const Node& node, std::span<const Tensor> inputs);

/// Sets a ReadSize's symbol to one element of a host tensor.
void bind_read(const Node& node, const Tensor& elements, int64_t position, Bindings& sizes);
/// The shape of a loop's stacked result where there was no iteration.
Integers shape_without_rows(const Node& loop, int index, const Bindings& sizes);
/// Fails unless the rows of one result have the same shape.
void check_rows_agree(const Node& loop, const Integers& first, const Integers& later);

}  // namespace kiln
