#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// A depthwise convolution with a few results for each channel reads a copy of the channel for each.
std::optional<Value> repeat_channels(const Node& node, const Target& target);

/// A small window that would leave the target's vectors idle becomes elementwise work on a slice for each tap: a pool
/// or a convolution of one channel, or a pool that is not f32.
std::optional<Value> window_to_slices(const Node& node, const Target& target);

}  // namespace kiln
