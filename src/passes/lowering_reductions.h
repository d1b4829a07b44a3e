// Reductions whose rows are too few to fill the device.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// Whether, at the target's optimum, reducing these axes leaves most of the device idle for long.
bool has_few_long_rows(const Shape& domain, const Integers& axes, const Target& target);

/// A Reduce with few long rows becomes two: over parts of each row, then over the parts.
std::optional<Value> split_long_reduce(const Node& node, const Target& target);

/// A Normalize with few long rows becomes one pass that sums both moments, and one multiply-add for each element. That
/// takes in a scale and a shift that follow, so the node may be the Normalize, its Multiply or their Add.
std::optional<Value> split_long_normalize(const Node& node, const Target& target);

}  // namespace kiln
