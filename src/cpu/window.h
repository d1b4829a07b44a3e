#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether the node is a Conv in which each channel of the result reads its own channel alone.
bool is_depthwise(const Node& node);
/// An f32 Pool, or a depthwise Conv with a constant filter.
void add_window(Builder& builder, const Node& node);

}  // namespace kiln::cpu
