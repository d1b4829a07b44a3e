#pragma once

#include <optional>

#include "ir/graph.h"

namespace kiln {

/// Constants and sizes with more elements than this are computed at lowering, not as the graph is built.
inline constexpr int64_t kMostFoldedElements = 64;
bool is_small(Value x);

/// A simpler value for the node's one result: its operand if it does nothing, a small constant, or sizes.
std::optional<Value> fold(const Node& node);

/// A Constant if the sizes are all static, else a Sizes.
Value tensor_of_sizes(Graph& graph, Shape values, const Type& type);

}  // namespace kiln
