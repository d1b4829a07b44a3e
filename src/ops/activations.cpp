#include "ops/activations.h"

#include "ops/arithmetic.h"

namespace kiln {

Value clamp(Value x, const Operand& low, const Operand& high) { return minimum(maximum(x, low), high); }

Value relu(Value x) { return maximum(x, 0); }

Value leaky_relu(Value x, const Operand& slope) { return select(less(x, 0), x * slope, x); }

Value elu(Value x, double alpha) { return select(less(x, 0), (exp(x) - 1) * alpha, x); }

Value sigmoid(Value x) { return 1 / (exp(-x) + 1); }

Value hard_sigmoid(Value x, double slope, double offset) { return clamp(x * slope + offset, 0, 1); }

Value hard_swish(Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

// log(1 + e^x), in a form that cannot overflow.
Value softplus(Value x) { return relu(x) + log(exp(-absolute(x)) + 1); }

Value softsign(Value x) { return x / (absolute(x) + 1); }

Value mish(Value x) { return x * tanh(softplus(x)); }

// The greatest element's own term is 1. It is left out of the sum, where it would round away all that is small.
Value log_softmax(Value x, int64_t axis) {
  const Value shifted = x - reduce(Op::Maximum, x, {axis});
  const Value is_greatest = equal(shifted, 0);
  const Value ties = reduce(Op::Add, cast(is_greatest, x.dtype()), {axis}) - 1;
  return shifted - log_one_plus(reduce(Op::Add, select(is_greatest, 0, exp(shifted)), {axis}) + ties);
}

}  // namespace kiln
