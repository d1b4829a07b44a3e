#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// A Sort, Suppress or RoiPool.
void add_selection(Builder& builder, const Node& node);

}  // namespace kiln::cpu
