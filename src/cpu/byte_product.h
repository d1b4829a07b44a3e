#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether add_byte_product takes this MatMul or Conv with plain weights, and beats f32.
bool suits_bytes(const Node& product, DType left, Isa isa);

/// A product whose left operand is stored as u8 and whose weights as i8.
void add_byte_product(Builder& builder, const Node& node);

}  // namespace kiln::cpu
