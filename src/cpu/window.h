#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether the node is a Conv whose groups, depthwise ones among them, give as many channels as they take and tile a
/// vector.
bool has_narrow_groups(const Node& node, Isa isa);
/// An f32 Pool, or such a Conv with a constant filter.
void add_window(Builder& builder, const Node& node);

}  // namespace kiln::cpu
