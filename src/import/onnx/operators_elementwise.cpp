#include <cmath>
#include <numeric>

#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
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

/// For formulas whose constants would be truncated beside an integer.
Value float_input(Call& call) {
  const Value x = call.input(0);
  if (!is_float(x.dtype())) fail("the input must hold floats, not {}", x.dtype());
  return x;
}

Value import_cast(Call& call) {
  call.ignore({"saturate", "round_mode"});  // They are for the 8-bit floats.
  return convert(call.input(0), call.has_input(1) ? call.input(1).dtype() : dtype_of(call.integer("to")));
}

Value import_clip(Call& call) {
  Value x = call.input(0);
  if (call.has_input(1)) x = maximum(x, call.scalar_input(1));
  return call.has_input(2) ? minimum(x, call.scalar_input(2)) : x;
}

Value import_mod(Call& call) {
  return call.flag("fmod") ? two_operands<Op::Remainder>(call) : floor_modulo(call.input(0), call.input(1));
}

Value import_bit_shift(Call& call) {
  const Value x = call.input(0);
  if (x.dtype() < DType::U8 || x.dtype() > DType::U64) fail("only unsigned integers can be shifted, not {}", x.dtype());
  return binary(call.choice<Op>("direction", {{"LEFT", Op::Multiply}, {"RIGHT", Op::Divide}}), x,
                binary(Op::Power, 2, call.input(1)));
}

Value import_is_inf(Call& call) {
  const Value x = float_input(call);
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  return equal(negative && positive ? absolute(x) : x, positive ? INFINITY : negative ? -INFINITY : NAN);
}

Value import_celu(Call& call) {
  const double alpha = call.real("alpha", 1);
  const Value x = call.input(0);
  return relu(x) + minimum((exp(x / alpha) - 1) * alpha, 0);
}

Value import_selu(Call& call) {
  return elu(call.input(0), call.real("alpha", 1.6732632423543772)) * call.real("gamma", 1.0507009873554805);
}

Value import_shrink(Call& call) {
  const Value x = float_input(call);
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return select(less(x, -limit), x + bias, select(less(limit, x), x - bias, 0));
}

Value import_swish(Call& call) {
  const Value x = call.input(0);
  const double alpha = call.real("alpha", 1);
  return x * sigmoid(alpha == 1 ? x : x * alpha);
}

Values import_dropout(Call& call) {
  call.ignore({"ratio", "seed"});
  if (call.has_input(2) && call.integer_input(2, "training mode") != 0) {
    fail("it is in training mode. Export the model in evaluation mode");
  }
  return {call.input(0), expand(scalar(call.graph(), 1, DType::Bool), call.input(0).shape())};
}

/// A scale or zero point, which is one for the tensor, one for each position on an axis, or one for each block of it.
Value quantization_parameter(Call& call, size_t index) {
  const Value x = call.input(0);
  const Value parameter = call.input(index);
  const int64_t axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (parameter.count() == 1) return reshape(parameter, {});
  if (block == 0) return one_for_each(parameter, x, axis, index == 1 ? "scale" : "zero point");
  const int along = normalize_axis(axis, x.rank());
  Shape repeats(x.rank(), 1);
  repeats[along] = block;
  return fitted_to(slice_axis(repeat_elements(parameter, repeats), along, 0, x.size(along)), x.shape());
}

Value import_quantize(Call& call) {
  call.ignore({"saturate", "precision"});
  const int64_t named = call.integer("output_dtype", 0);
  const Value zero_point = call.has_input(2) ? quantization_parameter(call, 2)
                                             : scalar(call.graph(), 0, named == 0 ? DType::U8 : dtype_of(named));
  return quantize(call.input(0), cast(quantization_parameter(call, 1), DType::F32), zero_point);
}

Value import_dequantize(Call& call) {
  call.ignore({"output_dtype"});  // Every choice is computed as f32.
  const Value zero_point = call.has_input(2) ? quantization_parameter(call, 2) : scalar(call.graph(), 0, DType::F32);
  return dequantize(call.input(0), quantization_parameter(call, 1), zero_point);
}

constexpr Operator kOperators[] = {
    {"Abs", one_operand<Op::Absolute>},
    {"Acos", apply<acos>},
    {"Acosh", apply<acosh>},
    {"Add", two_operands<Op::Add>},
    {"And", two_operands<Op::Both>},
    {"Asin", apply<asin>},
    {"Asinh", apply<asinh>},
    {"Atan", apply<atan>},
    {"Atanh", apply<atanh>},
    {"BitShift", import_bit_shift},
    {"BitwiseAnd", two_operands<Op::Both>},
    {"BitwiseNot", one_operand<Op::Invert>},
    {"BitwiseOr", two_operands<Op::Either>},
    {"BitwiseXor", two_operands<Op::Differ>},
    {"Cast", import_cast},
    {"CastLike", import_cast},
    {"Ceil", one_operand<Op::Ceil>},
    {"Celu", import_celu},
    {"Clip", import_clip},
    {"Cos", one_operand<Op::Cos>},
    {"Cosh", apply<cosh>},
    {"DequantizeLinear", import_dequantize},
    {"Div", two_operands<Op::Divide>},
    {"Dropout", import_dropout},
    {"Elu", [](Call& call) { return elu(call.input(0), call.real("alpha", 1)); }},
    {"Equal", two_operands<Op::Equal>},
    {"Erf", one_operand<Op::Erf>},
    {"Exp", one_operand<Op::Exp>},
    {"Floor", one_operand<Op::Floor>},
    {"Gelu",
     [](Call& call) {
       return gelu(call.input(0), call.choice<bool>("approximate", {{"none", false}, {"tanh", true}}));
     }},
    {"Greater", swapped_operands<Op::Less>},
    {"GreaterOrEqual", swapped_operands<Op::LessEqual>},
    {"HardSigmoid",
     [](Call& call) { return hard_sigmoid(float_input(call), call.real("alpha", 0.2), call.real("beta", 0.5)); }},
    {"HardSwish", [](Call& call) { return hard_swish(float_input(call)); }},
    {"IsInf", import_is_inf},
    {"IsNaN", apply<is_nan>},
    {"LeakyRelu", [](Call& call) { return leaky_relu(float_input(call), call.real("alpha", 0.01)); }},
    {"Less", two_operands<Op::Less>},
    {"LessOrEqual", two_operands<Op::LessEqual>},
    {"Log", one_operand<Op::Log>},
    {"Max", many_operands<Op::Maximum>},
    {"Mean", [](Call& call) { return many_operands<Op::Add>(call) / call.inputs().size(); }},
    {"Min", many_operands<Op::Minimum>},
    {"Mish", apply<mish>},
    {"Mod", import_mod},
    {"Mul", two_operands<Op::Multiply>},
    {"Neg", one_operand<Op::Negate>},
    {"Not", one_operand<Op::Invert>},
    {"Or", two_operands<Op::Either>},
    {"PRelu", [](Call& call) { return leaky_relu(call.input(0), fitted_to(call.input(1), call.input(0).shape())); }},
    {"Pow", [](Call& call) { return power(call.input(0), call.input(1)); }},
    {"QuantizeLinear", import_quantize},
    {"Reciprocal", [](Call& call) { return 1 / call.input(0); }},
    {"Relu", apply<relu>},
    {"Round", one_operand<Op::Round>},
    {"Selu", import_selu},
    {"Shrink", import_shrink},
    {"Sigmoid", apply<sigmoid>},
    {"Sign", one_operand<Op::Sign>},
    {"Sin", one_operand<Op::Sin>},
    {"Sinh", apply<sinh>},
    {"Softplus", apply<softplus>},
    {"Softsign", apply<softsign>},
    {"Sqrt", one_operand<Op::Sqrt>},
    {"Sub", two_operands<Op::Subtract>},
    {"Sum", many_operands<Op::Add>},
    {"SwiGLU", [](Call& call) { return import_swish(call) * call.input(1); }},
    {"Swish", import_swish},
    {"Tan", apply<tan>},
    {"Tanh", one_operand<Op::Tanh>},
    {"ThresholdedRelu",
     [](Call& call) { return select(less(call.real("alpha", 1), float_input(call)), call.input(0), 0); }},
    {"Where", [](Call& call) { return select(call.input(0), call.input(1), call.input(2)); }},
    {"Xor", two_operands<Op::Differ>},
};

}  // namespace

Operators elementwise_operators() { return kOperators; }

}  // namespace kiln::onnx
