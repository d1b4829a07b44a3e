#pragma once

#include <string>

#include "cpu/builder.h"

namespace kiln::cpu {

std::string onednn_version();
/// What the processor has, unless the environment's ONEDNN_MAX_CPU_ISA allows less.
Isa onednn_isa();
Bf16 onednn_bf16();

/// An f32 MatMul, Conv or ConvTranspose, whose operands are multiplied as F32 or BF16.
void add_onednn(Builder& builder, const Node& node, DType operands);

}  // namespace kiln::cpu
