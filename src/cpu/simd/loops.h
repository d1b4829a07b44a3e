// Elementwise kernels for every element type.
#pragma once

#include "cpu/simd/isa.h"
#include "eval/elementwise.h"

namespace kiln::cpu {

/// As elementwise_loop, but with wide vectors for the common types.
ElementwiseLoop wide_loop(Isa isa, Op op, DType operand, DType result);
/// Divide of u64 by one power of two, which is the first element of the second operand.
ElementwiseLoop shift_loop(Isa isa);

}  // namespace kiln::cpu
