// Activations, as compositions of primitives.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// `high` wins where the bounds cross.
Value clamp(Value x, const Operand& low, const Operand& high);
Value relu(Value x);
Value leaky_relu(Value x, const Operand& slope);
Value elu(Value x, double alpha);
Value sigmoid(Value x);
Value hard_sigmoid(Value x, double slope, double offset);
Value hard_swish(Value x);
Value softplus(Value x);
Value softsign(Value x);
Value mish(Value x);
Value log_softmax(Value x, int64_t axis);

}  // namespace kiln
