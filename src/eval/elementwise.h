#pragma once

#include "base/tensor.h"
#include "ir/op.h"

namespace kiln {

/// Applies one op to `count` elements of dense operands, of which it reads as many as the op takes. The result may be
/// an operand of the same width.
using ElementwiseLoop = void (*)(void* result, const void* a, const void* b, const void* c, int64_t count);

/// The loop, in plain C++, for any elementwise op. `operand` is the type of its last operand.
/// A float cast to an integer saturates, and NaN gives zero.
ElementwiseLoop elementwise_loop(Op op, DType operand, DType result);

/// The scalar that a reduction by `combine` starts from.
Tensor identity_of(Op combine, DType dtype);

}  // namespace kiln
