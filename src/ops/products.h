#pragma once

#include <string_view>

#include "ops/builder.h"

namespace kiln {

/// NumPy's matmul, where either operand may be a vector.
Value matmul_any_rank(Value a, Value b);
/// NumPy's einsum, contracted from left to right.
Value einsum(std::string_view equation, const Values& operands);
/// Of the matrices in the last two axes, whose size is fixed.
Value determinant(Value x);

}  // namespace kiln
