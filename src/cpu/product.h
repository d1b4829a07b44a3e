// Products with constant weights in f32. A convolution is one too: each pixel of its result is a row of the left
// operand, which is read from the padded image where it lies.
#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether the node is a MatMul by one matrix, or a Conv without groups.
bool is_plain_product(const Node& node);
void add_product(Builder& builder, const Node& node);

}  // namespace kiln::cpu
