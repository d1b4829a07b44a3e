// Reductions, products and normalisations.
#include <algorithm>

#include "import/tensorflow/call.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/products.h"
#include "ops/shapes.h"

namespace kiln::tensorflow {
namespace {

template <Op kCombine>
Value combined(Value x, const Integers& axes) {
  return reduce(kCombine, x, axes);
}

Value any(Value x, const Integers& axes) { return less(0, reduce(Op::Maximum, cast(x, DType::I32), axes)); }
Value all(Value x, const Integers& axes) { return invert(any(invert(x), axes)); }

template <Value (*kReduce)(Value, const Integers&)>
Value reduction(const Call& call) {
  const Value x = call.input(0);
  Integers axes = integers_in(call.input(1), "axes");
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  const Value result = axes.empty() ? x : kReduce(x, axes);
  return call.flag("keep_dims") ? result : squeeze(result, axes);
}

template <Op kExtreme>
Value import_position(const Call& call) {
  const int64_t axis = integer_in(call.input(1), "axis");
  const Value x = call.input(0).dtype() == DType::Bool ? cast(call.input(0), DType::I32) : call.input(0);
  return cast(squeeze(position_of_extreme(kExtreme, x, axis, false), {axis}), call.dtype("output_type", DType::I64));
}

template <Value (*kRun)(Value, int64_t, bool, bool)>
Value import_running(const Call& call) {
  return kRun(call.input(0), integer_in(call.input(1), "axis"), call.flag("exclusive"), call.flag("reverse"));
}

Value matrices(Value x, bool transposed) {
  if (x.rank() < 2) fail("{} holds no matrices", x.type());
  Integers permutation = axes_between(0, x.rank());
  if (transposed) std::iter_swap(permutation.end() - 2, permutation.end() - 1);
  return transpose(x, std::move(permutation));
}

Value import_matmul(const Call& call) {
  return matmul(matrices(call.input(0), call.flag("transpose_a")), matrices(call.input(1), call.flag("transpose_b")));
}

Value import_batch_matmul(const Call& call) {
  const auto operand = [&](size_t index, std::string_view adjoint) {
    const Value x = call.input(index);
    return matrices(widen(cast(x, call.dtype("Tout", x.dtype()))), call.flag(adjoint));
  };
  return matmul(operand(0, "adj_x"), operand(1, "adj_y"));
}

Value import_einsum(const Call& call) { return einsum(call.text("equation"), call.inputs()); }
Value import_softmax(const Call& call) { return softmax(call.input(0), -1); }
Value import_log_softmax(const Call& call) { return log_softmax(call.input(0), -1); }

/// Applies a function of [rows, channels, ...] to an image in either layout, with no transposes.
Value by_channel(const Call& call, const std::function<Value(Value)>& function) {
  const Value x = call.input(0);
  if (x.rank() < 2) fail("{} has no channels", x.type());
  return reshape(function(call.has_channels_first() ? x : merge_axes(x, 0, x.rank() - 1)), x.shape());
}

Value import_batch_norm(const Call& call) {
  const double epsilon = call.real("epsilon", 1e-4F);
  const Value scale = call.input(1), bias = call.input(2);
  if (call.flag("is_training", true)) {
    return by_channel(call, [&](Value x) { return scale_channels(batch_norm(x, epsilon), scale, bias); });
  }
  return batch_norm(call.input(0), scale, bias, call.input(3), call.input(4), epsilon,
                    call.has_channels_first() ? 1 : -1);
}

Value import_lrn(const Call& call) {
  const int64_t size = std::clamp<int64_t>(call.integer("depth_radius", 5), -1, Size::kLargest) * 2 + 1;
  const double alpha = call.real("alpha", 1) * size, beta = call.real("beta", 0.5), bias = call.real("bias", 1);
  return by_channel(call, [&](Value x) { return local_response_norm(x, size, alpha, beta, bias); });
}

constexpr Operator kReductionOperators[] = {
    {"All", reduction<all>},
    {"Any", reduction<any>},
    {"ArgMax", import_position<Op::Maximum>},
    {"ArgMin", import_position<Op::Minimum>},
    {"BatchMatMul", import_batch_matmul},
    {"BatchMatMulV2", import_batch_matmul},
    {"BatchMatMulV3", import_batch_matmul},
    {"Cumprod", import_running<running_product>},
    {"Cumsum", import_running<running_sum>},
    {"Einsum", import_einsum},
    {"FusedBatchNorm", import_batch_norm},
    {"FusedBatchNormV2", import_batch_norm},
    {"FusedBatchNormV3", import_batch_norm},
    {"LRN", import_lrn},
    {"LogSoftmax", import_log_softmax},
    {"MatMul", import_matmul},
    {"Max", reduction<combined<Op::Maximum>>},
    {"Mean", reduction<mean>},
    {"Min", reduction<combined<Op::Minimum>>},
    {"Prod", reduction<combined<Op::Multiply>>},
    {"Softmax", import_softmax},
    {"Sum", reduction<combined<Op::Add>>},
};

}  // namespace

Operators reduction_operators() { return kReductionOperators; }

}  // namespace kiln::tensorflow
