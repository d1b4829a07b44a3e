// Products with constant weights , convolutions among them.
#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether the node is a MatMul by one matrix, or a Conv without groups.
bool is_plain_product(const Node& node);
/// The operands are multiplied as F32, or for a MatMul of even depth as BF16.
void add_product(Builder& builder, const Node& node, DType dtype);

}  // namespace kiln::cpu
