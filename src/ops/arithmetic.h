// Elementwise functions that are compositions of primitives.
#pragma once

#include "ops/builder.h"

namespace kiln {

inline Value absolute(Value x) { return unary(Op::Absolute, x); }
inline Value invert(Value x) { return unary(Op::Invert, x); }
inline Value both(Value a, Value b) { return binary(Op::Both, a, b); }
inline Value either(Value a, Value b) { return binary(Op::Either, a, b); }
inline Value is_nan(Value x) { return invert(equal(x, x)); }

/// The 16-bit floats become f32. Other types stay.
Value widen(Value x);
/// A cast after which arithmetic can go on: to a 16-bit float, it rounds and widens again.
Value convert(Value x, DType dtype);
/// The same bits, as a type of the same width.
Value reinterpret(Value x, DType dtype);
/// A signed integer keeps its sign as it moves right. An amount that is negative or too large shifts every bit out.
Value shift_bits(Value x, Value amount, bool left);

/// The remainder that takes the sign of `b`.
Value floor_modulo(Value a, Value b);
/// The result has the type of `base`, whatever that of `exponent`.
Value power(Value base, Value exponent);

Value log_one_plus(Value x);
Value exp_minus_one(Value x);
Value log_add_exp(Value a, Value b);
Value tan(Value x);
Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);

}  // namespace kiln
