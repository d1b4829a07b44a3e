#pragma once

#include "cpu/simd/isa.h"
#include "eval/strided.h"

namespace kiln::cpu {

/// Does what the block's own call does, with wide vectors where it transposes, repeats or skips words.
using CopyKernel = void (*)(const BlockCopy& block, void* to, const void* from);

CopyKernel copy_kernel(Isa isa);

}  // namespace kiln::cpu
