// Sort, Suppress and RoiPool. Each treats the entries of its result's first axis apart, so callers may share them out.
#pragma once

#include "ir/graph.h"

namespace kiln {

/// Writes the entries [first, end) of the first axis of `result`.
void select_into(const Node& node, std::span<const Tensor> inputs, const Tensor& result, int64_t first, int64_t end);

}  // namespace kiln
