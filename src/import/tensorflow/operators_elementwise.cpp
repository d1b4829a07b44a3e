#include <cmath>

#include "import/tensorflow/call.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/builder_folding.h"
#include "ops/shapes.h"

namespace kiln::tensorflow {
namespace {

template <Op kOp>
Value primitive(const Call& call) {
  return arity_of(kOp) == 1 ? unary(kOp, call.input(0)) : binary(kOp, call.input(0), call.input(1));
}

template <Op kOp>
Value swapped(const Call& call) {
  return binary(kOp, call.input(1), call.input(0));
}

template <Value (*kFunction)(Value)>
Value of_one(const Call& call) {
  return kFunction(call.input(0));
}

template <Value (*kFunction)(Value, Value)>
Value of_two(const Call& call) {
  return kFunction(call.input(0), call.input(1));
}

Value square(Value x) { return x * x; }
Value reciprocal(Value x) { return 1 / x; }
Value reciprocal_root(Value x) { return 1 / sqrt(x); }
Value erfc(Value x) { return erf(-x) + 1; }
Value exp_minus_one(Value x) { return tanh(x * 0.5) * (exp(x) + 1); }
Value is_infinite(Value x) { return equal(absolute(x), INFINITY); }
Value is_finite(Value x) { return less(absolute(x), INFINITY); }
Value round(Value x) { return is_float(x.dtype()) ? unary(Op::Round, x) : x; }
Value relu6(Value x) { return clamp(x, 0, 6); }
Value unit_elu(Value x) { return elu(x, 1); }
Value selu(Value x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }

Value not_equal(Value a, Value b) { return invert(equal(a, b)); }
Value squared_difference(Value a, Value b) { return square(a - b); }
Value divide_or_zero(Value a, Value b) { return select(equal(b, 0), 0, a / b); }
Value multiply_or_zero(Value a, Value b) { return select(equal(b, 0), 0, a * b); }

Value floor_quotient(Value a, Value b) {
  if (is_float(a.dtype())) return unary(Op::Floor, a / b);
  std::optional<Shape> values = known_sizes(a);
  const std::optional<Shape> divisors = known_sizes(b);
  if (!values || !divisors || b.rank() > 0 || divisors->front().range().low < 1) return (a - floor_modulo(a, b)) / b;
  for (Size& value : *values) value = floor_divide(value, divisors->front());
  return tensor_of_sizes(a.graph(), *std::move(values), a.type());
}

Value import_add_n(const Call& call) {
  Value sum = call.input(0);
  for (size_t index = 1; index < call.inputs().size(); ++index) sum = sum + call.input(index);
  return sum;
}

Value import_bias_add(const Call& call) {
  return call.input(0) + one_for_each(call.input(1), call.input(0), call.has_channels_first() ? 1 : -1, "bias");
}

Value import_cast(const Call& call) {
  const DType dtype = call.dtype("DstT");
  if (call.flag("Truncate") && is_float(dtype)) fail("a cast that truncates the mantissa is not supported");
  return convert(call.input(0), dtype);
}

Value import_clip(const Call& call) { return maximum(minimum(call.input(0), call.input(2)), call.input(1)); }

Value import_leaky_relu(const Call& call) { return leaky_relu(call.input(0), call.real("alpha", 0.2F)); }

/// In the older op, a vector chooses among whole rows.
Value import_select(const Call& call) {
  const Value condition = call.input(0), a = call.input(1);
  const bool by_rows = call.op() == "Select" && condition.rank() == 1;
  return select(by_rows ? one_for_each(condition, a, 0, "condition") : condition, a, call.input(2));
}

constexpr Operator kElementwiseOperators[] = {
    {"Abs", primitive<Op::Absolute>},
    {"Acos", of_one<acos>},
    {"Acosh", of_one<acosh>},
    {"Add", primitive<Op::Add>},
    {"AddN", import_add_n},
    {"AddV2", primitive<Op::Add>},
    {"Asin", of_one<asin>},
    {"Asinh", of_one<asinh>},
    {"Atan", of_one<atan>},
    {"Atanh", of_one<atanh>},
    {"BiasAdd", import_bias_add},
    {"BitwiseAnd", primitive<Op::Both>},
    {"BitwiseOr", primitive<Op::Either>},
    {"BitwiseXor", primitive<Op::Differ>},
    {"Cast", import_cast},
    {"Ceil", primitive<Op::Ceil>},
    {"ClipByValue", import_clip},
    {"Cos", primitive<Op::Cos>},
    {"Cosh", of_one<cosh>},
    {"Div", primitive<Op::Divide>},
    {"DivNoNan", of_two<divide_or_zero>},
    {"Elu", of_one<unit_elu>},
    {"Equal", primitive<Op::Equal>},
    {"Erf", primitive<Op::Erf>},
    {"Erfc", of_one<erfc>},
    {"Exp", primitive<Op::Exp>},
    {"Expm1", of_one<exp_minus_one>},
    {"Floor", primitive<Op::Floor>},
    {"FloorDiv", of_two<floor_quotient>},
    {"FloorMod", of_two<floor_modulo>},
    {"Greater", swapped<Op::Less>},
    {"GreaterEqual", swapped<Op::LessEqual>},
    {"Invert", primitive<Op::Invert>},
    {"IsFinite", of_one<is_finite>},
    {"IsInf", of_one<is_infinite>},
    {"IsNan", of_one<is_nan>},
    {"LeakyRelu", import_leaky_relu},
    {"Less", primitive<Op::Less>},
    {"LessEqual", primitive<Op::LessEqual>},
    {"Log", primitive<Op::Log>},
    {"Log1p", of_one<log_one_plus>},
    {"LogicalAnd", primitive<Op::Both>},
    {"LogicalNot", primitive<Op::Invert>},
    {"LogicalOr", primitive<Op::Either>},
    {"Maximum", primitive<Op::Maximum>},
    {"Minimum", primitive<Op::Minimum>},
    {"Mul", primitive<Op::Multiply>},
    {"MulNoNan", of_two<multiply_or_zero>},
    {"Neg", primitive<Op::Negate>},
    {"NotEqual", of_two<not_equal>},
    {"Pow", of_two<power>},
    {"RealDiv", primitive<Op::Divide>},
    {"Reciprocal", of_one<reciprocal>},
    {"Relu", of_one<relu>},
    {"Relu6", of_one<relu6>},
    {"Rint", of_one<round>},
    {"Round", of_one<round>},
    {"Rsqrt", of_one<reciprocal_root>},
    {"Select", import_select},
    {"SelectV2", import_select},
    {"Selu", of_one<selu>},
    {"Sigmoid", of_one<sigmoid>},
    {"Sign", primitive<Op::Sign>},
    {"Sin", primitive<Op::Sin>},
    {"Sinh", of_one<sinh>},
    {"Softplus", of_one<softplus>},
    {"Softsign", of_one<softsign>},
    {"Sqrt", primitive<Op::Sqrt>},
    {"Square", of_one<square>},
    {"SquaredDifference", of_two<squared_difference>},
    {"Sub", primitive<Op::Subtract>},
    {"Tan", of_one<tan>},
    {"Tanh", primitive<Op::Tanh>},
    {"TruncateMod", primitive<Op::Remainder>},
};

}  // namespace

Operators elementwise_operators() { return kElementwiseOperators; }

}  // namespace kiln::tensorflow
