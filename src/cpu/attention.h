#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// An f32 Attention, by head and block of queries, so that only one block's scores exist at a time.
void add_attention(Builder& builder, const Node& node);

}  // namespace kiln::cpu
