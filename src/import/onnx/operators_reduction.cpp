// Operators that combine elements along axes: reductions, norms, softmax and products.
#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/experts.h"
#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/products.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

template <Op op>
Value combined(Value x, const Integers& axes) {
  return reduce(op, x, axes);
}

Value norm_over(Value x, const Integers& axes, int64_t order) {
  return vector_norm(x, order, [&](Value terms) { return reduce(Op::Add, terms, axes); });
}

template <int64_t order>
Value norm(Value x, const Integers& axes) {
  return norm_over(x, axes, order);
}

Value log_sum(Value x, const Integers& axes) { return log(reduce(Op::Add, x, axes)); }

Value sum_of_squares(Value x, const Integers& axes) { return reduce(Op::Add, x * x, axes); }

/// The axes have been an input since opset `moved`.
template <Value (*reduction)(Value, const Integers&), int64_t moved = 18>
Value import_reduce(Call& call) {
  const Value x = call.input(0);
  Integers axes = axes_of(call, moved);
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axes_between(0, x.rank());
  const Value result = reduction(x, axes);
  return call.flag("keepdims", true) ? result : squeeze(result, axes);
}

template <Value (*reduction)(Value, const Integers&)>
Value import_global_pool(Call& call) {
  return reduction(call.input(0), axes_between(2, call.input(0).rank()));
}

Value import_global_lp_pool(Call& call) {
  return norm_over(call.input(0), axes_between(2, call.input(0).rank()), call.integer("p", 2));
}

template <Op extreme>
Value import_arg(Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const Value result = position_of_extreme(extreme, call.input(0), axis, call.flag("select_last_index"));
  return call.flag("keepdims", true) ? result : squeeze(result, {axis});
}

template <Value (*running)(Value, int64_t, bool, bool)>
Value import_running(Call& call) {
  return running(call.input(0), call.integer_input(1, "axis"), call.flag("exclusive"), call.flag("reverse"));
}

Value hardmax(Value x, int64_t axis) {
  return cast(equal(positions_along(x, axis), position_of_extreme(Op::Maximum, x, axis, false)), x.dtype());
}

template <Value (*function)(Value, int64_t)>
Value import_softmax(Call& call) {
  const Value x = call.input(0);
  if (call.opset() >= 13) return function(x, call.integer("axis", -1));
  // Before opset 13, the axis and all that follow it count as one.
  const int axis = normalize_axis(call.integer("axis", 1), x.rank());
  return reshape(function(merge_axes(x, axis, x.rank()), axis), x.shape());
}

double epsilon(Call& call) {
  call.ignore({"stash_type"});  // Statistics are never narrower than f32.
  return call.real("epsilon", 1e-5F);
}

Integers trailing_axes(Call& call) {
  const int rank = call.input(0).rank();
  return axes_between(normalize_axis(call.integer("axis", -1), rank), rank);
}

Value scaled_norm(Call& call, bool centred) {
  const Value x = call.input(0);
  return normalize(x, trailing_axes(call), epsilon(call), centred) *
         fitted_to(cast(call.input(1), x.dtype()), x.shape());
}

Values import_layer_norm(Call& call) {
  const Value x = call.input(0);
  Value result = scaled_norm(call, true);
  if (call.has_input(2)) result = result + fitted_to(call.input(2), x.shape());
  if (call.outputs().size() == 1) return {result};
  const Values statistics = layer_statistics(x, trailing_axes(call), epsilon(call), true);
  return {result, cast(statistics[0], DType::F32), cast(statistics[1], DType::F32)};
}

/// ONNX Runtime's name for RMSNormalization, which it keeps in the standard domain.
Values import_simplified_layer_norm(Call& call) {
  return {scaled_norm(call, false), layer_statistics(call.input(0), trailing_axes(call), epsilon(call), false)[1]};
}

Values import_batch_norm(Call& call) {
  call.ignore({"is_test"});
  if (!call.flag("spatial", true)) fail("statistics for each cell are not supported");
  const double momentum = call.real("momentum", 0.9F);
  const bool is_training = call.flag("training_mode") || (call.outputs().size() > 1 && !call.outputs()[1].empty());
  const Shape& shape = call.input(0).shape();
  const Value x = shape.size() == 1 ? unsqueeze(call.input(0), {1}) : call.input(0);
  const Value scale = call.input(1), bias = call.input(2), centre = call.input(3), variance = call.input(4);
  if (!is_training) return {reshape(batch_norm(x, scale, bias, centre, variance, epsilon(call)), shape)};
  Integers axes = axes_between(0, x.rank());
  std::erase(axes, 1);
  const auto updated = [&](Value running, Value terms) {
    return running * momentum + cast(flattened(mean(terms, axes)), running.dtype()) * (1 - momentum);
  };
  const Value deviation = x - mean(x, axes);
  return {reshape(scale_channels(batch_norm(x, epsilon(call)), scale, bias), shape), updated(centre, x),
          updated(variance, deviation * deviation)};
}

Value import_instance_norm(Call& call) {
  return scale_channels(instance_norm(call.input(0), epsilon(call)), call.input(1), call.input(2));
}

Value import_group_norm(Call& call) {
  const int64_t groups = call.integer("num_groups");
  const Value normalized = group_norm(call.input(0), groups, epsilon(call));
  // Before opset 21, the scale and bias have one entry for a group.
  const Shape repeats{call.opset() < 21 ? floor_divide(normalized.size(1), groups) : 1};
  return scale_channels(normalized, repeat_elements(call.input(1), repeats), repeat_elements(call.input(2), repeats));
}

Value import_lp_norm(Call& call) {
  const Value length = norm_over(call.input(0), {call.integer("axis", -1)}, call.integer("p", 2));
  return call.input(0) / select(equal(length, 0), 1, length);
}

Value import_mean_variance_norm(Call& call) {
  Integers axes = call.integers("axes", Integers{0, 2, 3});
  if (axes.empty()) axes = axes_between(0, call.input(0).rank());
  const Value deviation = call.input(0) - mean(call.input(0), axes);
  return deviation / (sqrt(mean(deviation * deviation, axes)) + call.real("epsilon", 1e-9));
}

Value import_lrn(Call& call) {
  return local_response_norm(call.input(0), call.integer("size"), call.real("alpha", 1e-4), call.real("beta", 0.75),
                             call.real("bias", 1));
}

Value import_gemm(Call& call) {
  const auto matrix = [&](size_t index, std::string_view transposed) {
    const Value x = call.input(index);
    if (x.rank() != 2 && (index == 1 || call.opset() < 29)) fail("input {} must be a matrix, not {}", index, x.type());
    return call.flag(transposed) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const auto times = [](Value x, double factor) {
    if (factor != 1 && !is_float(x.dtype())) fail("integers cannot be scaled by {}", factor);
    return factor == 1 ? x : x * factor;
  };
  const Value result = times(matmul_any_rank(matrix(0, "transA"), matrix(1, "transB")), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  return call.has_input(2) && beta != 0 ? result + times(fitted_to(call.input(2), result.shape()), beta) : result;
}

Value import_grouped_matmul(Call& call) {
  const Value weights = call.flag("transB") ? move_axis(call.input(1), -1, -2) : call.input(1);
  const Value result = multiply_by_experts(call.input(0), weights, call.input(2));
  return call.has_input(3) ? result + fitted_to(gather(call.input(3), call.input(2), 0), result.shape()) : result;
}

Value negative_log_likelihood(Call& call, Value logarithms) {
  const Value classes = cast(call.input(1), DType::I64);
  const Value is_ignored = call.has("ignore_index")
                               ? equal(classes, size_scalar(call.graph(), call.integer("ignore_index")))
                               : expand(scalar(call.graph(), 0, DType::Bool), classes.shape());
  const Value targets = select(is_ignored, 0, classes);
  const Value weights =
      select(is_ignored, 0,
             call.has_input(2) ? gather(call.input(2), targets, 0) : scalar(call.graph(), 1, logarithms.dtype()));
  const Value picked = squeeze(gather_elements(logarithms, unsqueeze(targets, {1}), 1), {1});
  const Value losses = select(is_ignored, 0, -picked * weights);
  const auto averages = call.choice<std::optional<bool>>("reduction", {{"mean", true}, {"sum", false}, {"none", {}}});
  const auto total = [](Value terms) { return reshape(reduce(Op::Add, flattened(terms), {0}), {}); };
  return !averages ? losses : *averages ? total(losses) / total(weights) : total(losses);
}

Values import_cross_entropy(Call& call) {
  const Value logarithms = log_softmax(call.input(0), 1);
  return {negative_log_likelihood(call, logarithms), logarithms};
}

constexpr Operator kReductionOperators[] = {
    {"ArgMax", import_arg<Op::Maximum>},
    {"ArgMin", import_arg<Op::Minimum>},
    {"BatchNormalization", import_batch_norm},
    {"CumProd", import_running<running_product>},
    {"CumSum", import_running<running_sum>},
    {"Det", [](Call& call) { return determinant(float_input(call)); }},
    {"Einsum", [](Call& call) { return einsum(call.text("equation"), call.inputs()); }},
    {"Gemm", import_gemm},
    {"GlobalAveragePool", import_global_pool<mean>},
    {"GlobalLpPool", import_global_lp_pool},
    {"GlobalMaxPool", import_global_pool<combined<Op::Maximum>>},
    {"GroupNormalization", import_group_norm},
    {"GroupedMatMul", import_grouped_matmul},
    {"Hardmax", import_softmax<hardmax>},
    {"InstanceNormalization", import_instance_norm},
    {"LRN", import_lrn},
    {"LayerNormalization", import_layer_norm},
    {"LogCumSumExp", [](Call& call) { return running_log_sum_exp(float_input(call), call.integer("axis", 0)); }},
    {"LogSoftmax", import_softmax<log_softmax>},
    {"LpNormalization", import_lp_norm},
    {"MatMul", [](Call& call) { return matmul_any_rank(call.input(0), call.input(1)); }},
    {"MeanVarianceNormalization", import_mean_variance_norm},
    {"NegativeLogLikelihoodLoss", [](Call& call) { return negative_log_likelihood(call, call.input(0)); }},
    {"RMSNormalization", [](Call& call) { return cast(scaled_norm(call, false), call.input(1).dtype()); }},
    {"ReduceL1", import_reduce<norm<1>>},
    {"ReduceL2", import_reduce<norm<2>>},
    {"ReduceLogSum", import_reduce<log_sum>},
    {"ReduceLogSumExp", import_reduce<log_sum_exp>},
    {"ReduceMax", import_reduce<combined<Op::Maximum>>},
    {"ReduceMean", import_reduce<mean>},
    {"ReduceMin", import_reduce<combined<Op::Minimum>>},
    {"ReduceProd", import_reduce<combined<Op::Multiply>>},
    {"ReduceSum", import_reduce<combined<Op::Add>, 13>},
    {"ReduceSumSquare", import_reduce<sum_of_squares>},
    {"SimplifiedLayerNormalization", import_simplified_layer_norm},
    {"Softmax", import_softmax<softmax>},
    {"SoftmaxCrossEntropyLoss", import_cross_entropy},
};

}  // namespace

Operators reduction_operators() { return kReductionOperators; }

}  // namespace kiln::onnx
