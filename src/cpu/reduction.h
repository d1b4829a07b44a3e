#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether the region reduces over its last axes alone, so that a tile of whole rows can run all of it.
bool reduces_rows(const Region& region);
/// All outputs of such a region, in one pass.
void add_rows(Builder& builder);

/// Any one Reduce, as a pass that computes its operand on the way.
void add_reduce(Builder& builder, const Node& node);
void add_cumsum(Builder& builder, const Node& node);

}  // namespace kiln::cpu
