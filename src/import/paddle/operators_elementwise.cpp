// Arithmetic, logic and activations.
#include <cmath>
#include <numbers>

#include "import/paddle/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/shapes.h"

namespace kiln::paddle {
namespace {

template <Value (*function)(Value)>
Value import_unary(Call& call) {
  return function(call.operand());
}

template <Op op>
Value import_primitive(Call& call) {
  return unary(op, call.operand());
}

/// Legacy programs say at which axis the operand of lower rank starts.
template <Value (*function)(Value, Value)>
Value import_binary(Call& call) {
  Value x = call.operand("X"), y = call.operand("Y");
  if (const int64_t axis = call.integer("axis", -1); axis != -1 && x.rank() != y.rank()) {
    const int rank = std::max(x.rank(), y.rank());
    Value& lesser = x.rank() < rank ? x : y;
    if (axis < 0 || axis > rank - lesser.rank()) fail("{} does not fit at axis {}", lesser.type(), axis);
    lesser = unsqueeze(lesser, axes_between(lesser.rank(), rank - axis));
  }
  return function(x, y);
}

template <Op op>
Value apply(Value x, Value y) {
  return binary(op, x, y);
}

template <Op op>
Value swapped(Value x, Value y) {
  return binary(op, y, x);
}

template <Op op>
Value logical(Value x, Value y) {
  return binary(op, cast(x, DType::Bool), cast(y, DType::Bool));
}

Value not_equal(Value x, Value y) { return invert(equal(x, y)); }

Value floor_quotient(Value x, Value y) {
  const Value quotient = (x - floor_modulo(x, y)) / y;
  return is_float(x.dtype()) ? unary(Op::Round, quotient) : quotient;
}

Value identity(Value x) { return x; }
Value square(Value x) { return x * x; }
Value reciprocal(Value x) { return 1 / x; }
Value reciprocal_sqrt(Value x) { return 1 / sqrt(x); }
Value logical_not(Value x) { return invert(cast(x, DType::Bool)); }
Value is_infinite(Value x) { return equal(absolute(x), INFINITY); }
Value is_finite(Value x) { return less(absolute(x), INFINITY); }
Value log_sigmoid(Value x) { return -softplus(-x); }
Value tanh_shrink(Value x) { return x - tanh(x); }

Value log_two(Value x) { return log(x) / std::numbers::ln2; }
Value log_ten(Value x) { return log(x) / std::numbers::ln10; }
/// The product keeps the digits that the difference would lose near zero.
Value exp_minus_one(Value x) { return tanh(x / 2) * (exp(x) + 1); }

Value import_scale(Call& call) {
  Value x = call.operand();
  const Value scale = call.number("scale", x.dtype(), 1), bias = call.number("bias", x.dtype(), 0);
  const bool bias_is_last = call.flag("bias_after_scale", true);
  if (known_scalar(bias) != 0 && !bias_is_last) x = x + bias;
  if (known_scalar(scale) != 1) x = x * scale;
  return known_scalar(bias) != 0 && bias_is_last ? x + bias : x;
}

Value import_clip(Call& call) {
  const Value x = call.operand();
  return clamp(x, call.number("min", x.dtype()), call.number("max", x.dtype()));
}

Value import_round(Call& call) {
  const Value x = call.operand();
  const int64_t decimals = call.integer("decimals", 0);
  if (decimals == 0) return is_float(x.dtype()) ? unary(Op::Round, x) : x;
  const double unit = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return decimals > 0 ? unary(Op::Round, x * unit) / unit : unary(Op::Round, x / unit) * unit;
}

Value import_add_n(Call& call) {
  Value sum;
  for (const Value term : call.operands()) sum = sum ? sum + term : term;
  return sum;
}

Value import_dropout(Call& call) {
  call.ignore("Seed");
  const double share = call.real("p", 0.5);
  if (share != 0 && !call.flag("is_test")) fail("it drops at random. Call eval() on the model before exporting it");
  const bool is_scaled = call.choice<bool>("mode", {{"downgrade_in_infer", true}, {"upscale_in_train", false}});
  return is_scaled ? call.operand() * (1 - share) : call.operand();
}

Value import_hard_swish(Call& call) {
  const Value x = call.operand();
  const double threshold = call.real("threshold", 6), scale = call.real("scale", 6), offset = call.real("offset", 3);
  if (threshold == 6 && scale == 6 && offset == 3) return hard_swish(x);
  return x * clamp(x + offset, 0, threshold) / scale;
}

Value import_swish(Call& call) {
  const Value x = call.operand();
  const double beta = call.real("beta", 1);
  return x * sigmoid(beta == 1 ? x : x * beta);
}

Value softplus_below(Value x, double threshold) { return select(less(threshold, x), x, softplus(x)); }

Value import_softplus(Call& call) {
  const double beta = call.real("beta", 1);
  return softplus_below(call.operand() * beta, call.real("threshold", 20)) / beta;
}

Value import_mish(Call& call) { return call.operand() * tanh(softplus_below(call.operand(), call.real("lambda", 20))); }

Value import_celu(Call& call) {
  const double alpha = call.real("alpha", 1);
  const Value x = call.operand();
  return select(less(x, 0), (exp(x / alpha) - 1) * alpha, x);
}

Value import_prelu(Call& call) {
  const Value slope = call.operand("Alpha");
  if (call.text("mode", "all") != "channel")
    return leaky_relu(call.operand(), fitted_to(slope, call.operand().shape()));
  return with_channels_first(
      call, [&](Value x) { return leaky_relu(x, one_for_each(reshape(slope, {slope.count()}), x, 1, "slope")); });
}

Value import_thresholded_relu(Call& call) {
  return select(less(call.real("threshold", 1), call.operand()), call.operand(), call.real("value", 0));
}

Value import_hard_shrink(Call& call) {
  return select(less_equal(absolute(call.operand()), call.real("threshold", 0.5)), 0, call.operand());
}

Value import_soft_shrink(Call& call) {
  const double threshold = call.real("threshold", 0.5);
  return call.operand() - clamp(call.operand(), -threshold, threshold);
}

Value import_masked_fill(Call& call) {
  return select(call.operand("mask"), cast(call.operand("value"), call.operand().dtype()), call.operand());
}

constexpr Operator kElementwiseOperators[] = {
    {"abs", "X", import_primitive<Op::Absolute>},
    {"acos", "X", import_unary<acos>},
    {"acosh", "X", import_unary<acosh>},
    {"add elementwise_add", "X Y", import_binary<apply<Op::Add>>},
    {"add_n legacy:sum", "X", import_add_n},
    {"asin", "X", import_unary<asin>},
    {"asinh", "X", import_unary<asinh>},
    {"assign share_data", "X", import_unary<identity>},
    {"assign_out", "X output", [](Call& call) { return call.ignore("output"), call.operand(); }},
    {"atan", "X", import_unary<atan>},
    {"atanh", "X", import_unary<atanh>},
    {"bitwise_and", "X Y", import_binary<both>},
    {"bitwise_not", "X", import_unary<invert>},
    {"bitwise_or", "X Y", import_binary<either>},
    {"bitwise_xor", "X Y", import_binary<apply<Op::Differ>>},
    {"cast", "X; dtype=out_dtype", [](Call& call) { return convert(call.operand(), call.dtype()); }},
    {"ceil", "X", import_primitive<Op::Ceil>},
    {"celu", "X", import_celu},
    {"clip", "X min=Min max=Max", import_clip},
    {"cos", "X", import_primitive<Op::Cos>},
    {"cosh", "X", import_unary<cosh>},
    {"divide elementwise_div", "X Y", import_binary<apply<Op::Divide>>},
    {"dropout", "X Seed p=dropout_prob; mode=dropout_implementation", import_dropout},
    {"elementwise_pow", "X Y", import_binary<power>},
    {"elu", "X", [](Call& call) { return elu(call.operand(), call.real("alpha", 1)); }},
    {"equal", "X Y", import_binary<apply<Op::Equal>>},
    {"erf", "X", import_primitive<Op::Erf>},
    {"exp", "X", import_primitive<Op::Exp>},
    {"expm1", "X", import_unary<exp_minus_one>},
    {"floor", "X", import_primitive<Op::Floor>},
    {"floor_divide elementwise_floordiv", "X Y", import_binary<floor_quotient>},
    {"gelu", "X", [](Call& call) { return gelu(call.operand(), call.flag("approximate")); }},
    {"greater_equal", "X Y", import_binary<swapped<Op::LessEqual>>},
    {"greater_than", "X Y", import_binary<swapped<Op::Less>>},
    {"hardshrink hard_shrink", "X", import_hard_shrink},
    {"hardsigmoid hard_sigmoid", "X",
     [](Call& call) { return hard_sigmoid(call.operand(), call.real("slope", 0.2), call.real("offset", 0.5)); }},
    {"hardswish hard_swish", "X", import_hard_swish},
    {"hardtanh brelu", "X; min=t_min max=t_max", import_clip},
    {"increment", "X; value=step", [](Call& call) { return call.operand() + call.real("value", 1); }},
    {"isfinite isfinite_v2", "X", import_unary<is_finite>},
    {"isinf isinf_v2", "X", import_unary<is_infinite>},
    {"isnan isnan_v2", "X", import_unary<is_nan>},
    {"leaky_relu", "X; alpha=negative_slope",
     [](Call& call) { return leaky_relu(call.operand(), call.real("alpha", 0.02)); }},
    {"less_equal", "X Y", import_binary<apply<Op::LessEqual>>},
    {"less_than", "X Y", import_binary<apply<Op::Less>>},
    {"log", "X", import_primitive<Op::Log>},
    {"log10", "X", import_unary<log_ten>},
    {"log1p", "X", import_unary<log_one_plus>},
    {"log2", "X", import_unary<log_two>},
    {"logical_and", "X Y", import_binary<logical<Op::Both>>},
    {"logical_not", "X", import_unary<logical_not>},
    {"logical_or", "X Y", import_binary<logical<Op::Either>>},
    {"logical_xor", "X Y", import_binary<logical<Op::Differ>>},
    {"logsigmoid", "X", import_unary<log_sigmoid>},
    {"masked_fill", "X=x mask value", import_masked_fill},
    {"maximum elementwise_max", "X Y", import_binary<apply<Op::Maximum>>},
    {"minimum elementwise_min", "X Y", import_binary<apply<Op::Minimum>>},
    {"mish", "X; lambda=threshold", import_mish},
    {"multiply elementwise_mul", "X Y", import_binary<apply<Op::Multiply>>},
    {"not_equal", "X Y", import_binary<not_equal>},
    {"pow", "X y=FactorTensor=factor",
     [](Call& call) { return power(call.operand(), call.number("y", call.operand().dtype())); }},
    {"prelu", "X Alpha", import_prelu},
    {"reciprocal", "X", import_unary<reciprocal>},
    {"relu", "X", import_unary<relu>},
    {"relu6", "X", [](Call& call) { return clamp(call.operand(), 0, call.real("threshold", 6)); }},
    {"remainder elementwise_mod", "X Y", import_binary<floor_modulo>},
    {"round", "X", import_round},
    {"rsqrt", "X", import_unary<reciprocal_sqrt>},
    {"scale", "X scale=ScaleTensor; bias=BiasTensor", import_scale},
    {"selu", "X", [](Call& call) { return elu(call.operand(), call.real("alpha")) * call.real("scale"); }},
    {"sigmoid", "X", import_unary<sigmoid>},
    {"sign", "X", import_primitive<Op::Sign>},
    {"silu swish", "X", import_swish},
    {"sin", "X", import_primitive<Op::Sin>},
    {"sinh", "X", import_unary<sinh>},
    {"softplus", "X", import_softplus},
    {"softshrink", "X; threshold=lambda", import_soft_shrink},
    {"softsign", "X", import_unary<softsign>},
    {"sqrt", "X", import_primitive<Op::Sqrt>},
    {"square", "X", import_unary<square>},
    {"stanh", "X", [](Call& call) { return tanh(call.operand() * call.real("scale_a")) * call.real("scale_b"); }},
    {"subtract elementwise_sub", "X Y", import_binary<apply<Op::Subtract>>},
    {"tan", "X", import_unary<tan>},
    {"tanh", "X", import_primitive<Op::Tanh>},
    {"tanh_shrink", "X", import_unary<tanh_shrink>},
    {"thresholded_relu", "X", import_thresholded_relu},
    {"where", "Condition X Y",
     [](Call& call) { return select(call.operand("Condition"), call.operand("X"), call.operand("Y")); }},
};

}  // namespace

Operators elementwise_operators() { return kElementwiseOperators; }

}  // namespace kiln::paddle
