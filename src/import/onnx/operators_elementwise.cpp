#include <cfloat>
#include <cmath>
#include <numeric>

#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

template <Op op>
Value one_operand(Call& call) {
  return unary(op, call.input(0));
}

template <Op op>
Value two_operands(Call& call) {
  return binary(op, call.input(0), call.input(1));
}

template <Op op>
Value swapped_operands(Call& call) {
  return binary(op, call.input(1), call.input(0));
}

template <Op op>
Value many_operands(Call& call) {
  const Values operands = call.inputs();
  return std::accumulate(operands.begin() + 1, operands.end(), operands.front(),
                         [](Value a, Value b) { return binary(op, a, b); });
}

template <Value (*function)(Value)>
Value apply(Call& call) {
  return function(call.input(0));
}

Value import_cast(Call& call) {
  call.ignore({"saturate", "round_mode"});  // They are for the 8-bit floats.
  return convert(call.input(0), call.has_input(1) ? call.input(1).dtype() : dtype_of(call.integer("to")));
}

Value import_clip(Call& call) {
  Value x = call.input(0);
  if (call.opset() < 11) return clamp(x, call.real("min", -FLT_MAX), call.real("max", FLT_MAX));
  if (call.has_input(1)) x = maximum(x, call.scalar_input(1));
  return call.has_input(2) ? minimum(x, call.scalar_input(2)) : x;
}

Value import_mod(Call& call) {
  return call.flag("fmod") ? two_operands<Op::Remainder>(call) : floor_modulo(call.input(0), call.input(1));
}

Value import_bit_shift(Call& call) {
  return shift_bits(call.input(0), call.input(1), call.choice<bool>("direction", {{"LEFT", true}, {"RIGHT", false}}));
}

Value import_bit_cast(Call& call) {
  const DType dtype = dtype_of(call.integer("to"));
  Value x = call.input(0);
  // A 16-bit float is held widened, and its own type shows only in the cast that widened it.
  if (byte_size(dtype) == 2 && x.op() == Op::Cast && is_narrow_float(x.producer().input(0).dtype())) {
    x = x.producer().input(0);
  }
  return widen(reinterpret(x, dtype));
}

Value import_is_inf(Call& call) {
  const Value x = float_input(call);
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  return equal(negative && positive ? absolute(x) : x, positive ? INFINITY : negative ? -INFINITY : NAN);
}

constexpr Operator kElementwiseOperators[] = {
    {"Abs", one_operand<Op::Absolute>},
    {"Acos", apply<acos>},
    {"Acosh", apply<acosh>},
    {"Add", two_operands<Op::Add>},
    {"And", two_operands<Op::Both>},
    {"Asin", apply<asin>},
    {"Asinh", apply<asinh>},
    {"Atan", apply<atan>},
    {"Atanh", apply<atanh>},
    {"BitCast", import_bit_cast},
    {"BitShift", import_bit_shift},
    {"BitwiseAnd", two_operands<Op::Both>},
    {"BitwiseNot", one_operand<Op::Invert>},
    {"BitwiseOr", two_operands<Op::Either>},
    {"BitwiseXor", two_operands<Op::Differ>},
    {"Cast", import_cast},
    {"CastLike", import_cast},
    {"Ceil", one_operand<Op::Ceil>},
    {"Clip", import_clip},
    {"Cos", one_operand<Op::Cos>},
    {"Cosh", apply<cosh>},
    {"Div", two_operands<Op::Divide>},
    {"Equal", two_operands<Op::Equal>},
    {"Erf", one_operand<Op::Erf>},
    {"Exp", one_operand<Op::Exp>},
    {"Expm1", apply<exp_minus_one>},
    {"Floor", one_operand<Op::Floor>},
    {"Greater", swapped_operands<Op::Less>},
    {"GreaterOrEqual", swapped_operands<Op::LessEqual>},
    {"IsInf", import_is_inf},
    {"IsNaN", apply<is_nan>},
    {"Less", two_operands<Op::Less>},
    {"LessOrEqual", two_operands<Op::LessEqual>},
    {"Log", one_operand<Op::Log>},
    {"Log1p", apply<log_one_plus>},
    {"Max", many_operands<Op::Maximum>},
    {"Mean", [](Call& call) { return many_operands<Op::Add>(call) / call.inputs().size(); }},
    {"Min", many_operands<Op::Minimum>},
    {"Mod", import_mod},
    {"Mul", two_operands<Op::Multiply>},
    {"Neg", one_operand<Op::Negate>},
    {"Not", one_operand<Op::Invert>},
    {"Or", two_operands<Op::Either>},
    {"Pow", [](Call& call) { return power(call.input(0), call.input(1)); }},
    {"Reciprocal", [](Call& call) { return 1 / call.input(0); }},
    {"Round", one_operand<Op::Round>},
    {"Sign", one_operand<Op::Sign>},
    {"Sin", one_operand<Op::Sin>},
    {"Sinh", apply<sinh>},
    {"Sqrt", one_operand<Op::Sqrt>},
    {"Sub", two_operands<Op::Subtract>},
    {"Sum", many_operands<Op::Add>},
    {"Tan", apply<tan>},
    {"Where", [](Call& call) { return select(call.input(0), call.input(1), call.input(2)); }},
    {"Xor", two_operands<Op::Differ>},
};

}  // namespace

Operators elementwise_operators() { return kElementwiseOperators; }

}  // namespace kiln::onnx
