#include "ops/arithmetic.h"

#include <numbers>

#include "base/error.h"
#include "ops/activations.h"
#include "ops/builder_folding.h"

namespace kiln {
namespace {

Value with_sign_of(Value x, Value magnitude) { return select(less(x, 0), -magnitude, magnitude); }

}  // namespace

Value widen(Value x) { return is_narrow_float(x.dtype()) ? cast(x, DType::F32) : x; }

Value convert(Value x, DType dtype) { return widen(cast(x, dtype)); }

Value reinterpret(Value x, DType dtype) {
  const bool wraps = !is_float(x.dtype()) && !is_float(dtype) && byte_size(x.dtype()) == byte_size(dtype);
  return wraps || x.dtype() == dtype ? cast(x, dtype) : make(x.graph(), Op::Reinterpret, {x}, {{"dtype", dtype}});
}

Value shift_bits(Value x, Value amount, bool left) {
  if (!is_integer(x.dtype())) fail("only integers can be shifted, not {}", x.dtype());
  // Powers wrap, so a large amount multiplies or divides by zero, and either gives zero.
  const Value factor = binary(Op::Power, 2, amount);
  if (left) return x * factor;
  if (x.dtype() >= DType::U8) return x / factor;
  // The complement of a negative number is natural, so that dividing it rounds down.
  return select(less(x, 0), invert(invert(x) / factor), x / factor);
}

Value floor_modulo(Value a, Value b) {
  const std::optional<Shape> dividends = known_sizes(a);
  const std::optional<double> divisor = known_scalar(b);
  if (dividends && !is_static(*dividends) && a.rank() >= b.rank() && b.count() == 1 && divisor > 0) {
    Shape rests;
    const Size period = known_sizes(b)->front();
    for (const Size& dividend : *dividends) {
      // -x mod n pads x to a multiple of n. Written with a ceiling, the padded size has no negative part.
      const bool is_negated = !dividend.is_constant() && dividend.terms().front().coefficient < 0;
      rests.push_back(is_negated ? dividend + period * ceil_divide(0 - dividend, period) : modulo(dividend, period));
    }
    return tensor_of_sizes(a.graph(), std::move(rests), a.type());
  }
  const Value rest = binary(Op::Remainder, a, b);
  return select(either(both(less(rest, 0), less(0, b)), both(less(0, rest), less(b, 0))), rest + b, rest);
}

Value power(Value base, Value exponent) {
  const DType dtype = !is_float(base.dtype()) && is_float(exponent.dtype()) ? DType::F64 : base.dtype();
  return cast(binary(Op::Power, cast(base, dtype), cast(exponent, dtype)), base.dtype());
}

// Dividing by the rounded sum less one cancels its rounding error.
Value log_one_plus(Value x) {
  const Value sum = x + 1;
  return select(equal(sum, 1), x, log(sum) * select(less(x, 1), x / (sum - 1), 1));
}

// Likewise, dividing by the logarithm of the rounded power.
Value exp_minus_one(Value x) {
  const Value raised = exp(x);
  return select(equal(raised, 1), x, (raised - 1) * select(less(absolute(x), 1), x / log(raised), 1));
}

// Equal infinities have no difference.
Value log_add_exp(Value a, Value b) {
  return maximum(a, b) + log_one_plus(exp(select(equal(a, b), 0, -absolute(a - b))));
}

Value tan(Value x) { return unary(Op::Sin, x) / unary(Op::Cos, x); }

Value asin(Value x) { return atan(x / sqrt((1 - x) * (1 + x))); }

Value acos(Value x) { return atan(sqrt((1 - x) / (1 + x))) * 2; }

Value atan(Value x) {
  // atan(m) = pi/2 - atan(1/m) brings the argument into [0, 1], and atan(t) = 2 atan(t / (1 + sqrt(1 + t^2))) into
  // [0, 0.42], where each term of the Taylor series adds 2.5 bits.
  const Value magnitude = absolute(x);
  const Value folded = minimum(magnitude, 1 / magnitude);
  const Value t = folded / (sqrt(folded * folded + 1) + 1);
  Value series = scalar(x.graph(), 0, x.dtype());
  for (int term = x.dtype() == DType::F64 ? 20 : 8; term >= 0; --term) series = 2.0 / (2 * term + 1) - t * t * series;
  return with_sign_of(x, select(less(1, magnitude), std::numbers::pi / 2 - t * series, t * series));
}

Value sinh(Value x) { return tanh(x) * cosh(x); }

Value cosh(Value x) { return (exp(x) + exp(-x)) * 0.5; }

Value asinh(Value x) {
  // m + sqrt(m^2 + 1) = 1 + m + m / (1/m + sqrt(1/m^2 + 1)), which neither cancels nor overflows.
  const Value magnitude = absolute(x);
  const Value inverse = 1 / magnitude;
  return with_sign_of(x, log_one_plus(magnitude + magnitude / (inverse + sqrt(inverse * inverse + 1))));
}

Value acosh(Value x) { return log_one_plus(x - 1 + sqrt(x - 1) * sqrt(x + 1)); }

Value atanh(Value x) { return (log_one_plus(x) - log_one_plus(-x)) * 0.5; }

}  // namespace kiln
