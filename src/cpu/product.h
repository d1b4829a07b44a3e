// Products with constant weights in f32, convolutions among them.
#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether the node is a MatMul by one matrix, or a Conv without groups.
bool is_plain_product(const Node& node);
void add_product(Builder& builder, const Node& node);

}  // namespace kiln::cpu
