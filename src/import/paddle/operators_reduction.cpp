// Operators that combine elements along axes: reductions, norms, softmax and products.
#include <cmath>

#include "import/paddle/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/products.h"
#include "ops/shapes.h"

namespace kiln::paddle {
namespace {

template <Op op>
Value combined(Value x, const Integers& axes) {
  return reduce(op, x, axes);
}

template <Op op>
Value combined_truth(Value x, const Integers& axes) {
  return cast(reduce(op, cast(cast(x, DType::Bool), DType::I32), axes), DType::Bool);
}

Value reduce_as_asked(Call& call, Value x, const std::function<Value(Value, const Integers&)>& reduction) {
  Integers axes = call.integers("axis");
  if (call.flag("reduce_all") || axes.empty() || x.rank() == 0) axes = axes_between(0, x.rank());
  const Value result = reduction(x, axes);
  return call.flag("keepdim") ? result : squeeze(result, axes);
}

template <Value (*reduction)(Value, const Integers&)>
Value import_reduce(Call& call) {
  return reduce_as_asked(call, call.operand(), reduction);
}

Value import_sum(Call& call) {
  const Value x = call.operand();
  const bool counts = x.dtype() == DType::Bool || x.dtype() == DType::I32;
  return reduce_as_asked(call, convert(x, call.dtype(counts ? DType::I64 : x.dtype())), combined<Op::Add>);
}

Value import_p_norm(Call& call) {
  const double order = call.real("porder", 2);
  return reduce_as_asked(call, call.operand(), [&](Value x, const Integers& axes) {
    const auto sum = [&](Value terms) { return reduce(Op::Add, terms, axes); };
    if (std::isinf(order)) return reduce(order > 0 ? Op::Maximum : Op::Minimum, absolute(x), axes);
    if (order == 0) return sum(cast(cast(x, DType::Bool), x.dtype()));
    if (order == 1 || order == 2) return vector_norm(x, static_cast<int64_t>(order), sum);
    return binary(Op::Power, sum(binary(Op::Power, absolute(x), order)), 1 / order);
  });
}

Value import_unit_norm(Call& call) {
  const Value x = call.operand();
  return x / sqrt(reduce(Op::Add, x * x, {call.integer("axis")}) + call.real("epsilon", 1e-10));
}

template <Op extreme>
Value import_arg(Call& call) {
  const Value x = call.operand();
  const int64_t axis = call.integer("axis");
  const bool is_flat = call.flag("flatten") || x.rank() == 0;
  const Value found = is_flat
                          ? reshape(position_of_extreme(extreme, reshape(x, {x.count()}), 0, false), Shape(x.rank(), 1))
                          : position_of_extreme(extreme, x, axis, false);
  const Integers reduced = is_flat ? axes_between(0, x.rank()) : Integers{axis};
  return cast(call.flag("keepdims") ? found : squeeze(found, reduced), call.dtype(DType::I64));
}

Value import_cumsum(Call& call) {
  const Value x = call.operand();
  return running_sum(call.flag("flatten") ? reshape(x, {x.count()}) : x, call.integer("axis", -1),
                     call.flag("exclusive"), call.flag("reverse"));
}

/// Both are optional. `shaped` lines one up with `x`.
Value scale_and_shift(Call& call, Value x, const std::function<Value(Value)>& shaped) {
  if (call.has_operand("Scale")) x = x * shaped(cast(call.operand("Scale"), x.dtype()));
  return call.has_operand("Bias") ? x + shaped(cast(call.operand("Bias"), x.dtype())) : x;
}

Value import_layer_norm(Call& call) {
  const Value x = call.operand();
  const int first = normalize_axis(call.integer("begin_norm_axis", 1), x.rank());
  return scale_and_shift(call, normalize(x, axes_between(first, x.rank()), call.real("epsilon", 1e-5), true),
                         [&](Value flat) { return reshape(flat, sizes_between(x, first, x.rank())); });
}

template <Value (*normalized)(Call&, Value)>
Value import_channel_norm(Call& call) {
  return with_channels_first(call, [&](Value x) {
    return scale_and_shift(call, normalized(call, x),
                           [&](Value vector) { return one_for_each(vector, x, 1, "scale or bias"); });
  });
}

Value unchanged(Call& /*call*/, Value x) { return x; }
Value by_instance(Call& call, Value x) { return instance_norm(x, call.real("epsilon", 1e-5)); }
Value by_group(Call& call, Value x) { return group_norm(x, call.integer("groups"), call.real("epsilon", 1e-5)); }

Value import_batch_norm(Call& call) {
  call.ignore("MomentumTensor");
  if (!call.flag("use_global_stats") && (!call.flag("is_test") || call.flag("trainable_statistics"))) {
    fail("it updates its statistics. Call eval() on the model before exporting it");
  }
  const Value mean = call.operand("Mean");
  const auto given_or = [&](std::string_view name, double fallback) {
    return call.has_operand(name) ? call.operand(name)
                                  : expand(scalar(call.graph(), fallback, mean.dtype()), mean.shape());
  };
  return with_channels_first(call, [&](Value x) {
    return batch_norm(x, given_or("Scale", 1), given_or("Bias", 0), mean, call.operand("Variance"),
                      call.real("epsilon", 1e-5));
  });
}

Value transposed_if(bool wanted, Value x) {
  if (!wanted || x.rank() < 2) return x;
  Integers permutation = axes_between(0, x.rank());
  std::swap(permutation.end()[-1], permutation.end()[-2]);
  return transpose(x, std::move(permutation));
}

Value times(Value x, double factor) { return factor == 1 ? x : x * factor; }

Value import_matmul(Call& call) {
  if (call.integer("head_number", 1) != 1) fail("head_number is not supported");
  return times(matmul_any_rank(transposed_if(call.flag("transpose_x"), call.operand("X")),
                               transposed_if(call.flag("transpose_y"), call.operand("Y"))),
               call.real("alpha", 1));
}

Value import_mul(Call& call) {
  const Value x = call.operand("X"), y = call.operand("Y");
  const int64_t rows = call.integer("x_num_col_dims", 1), depth = call.integer("y_num_col_dims", 1);
  const Shape columns = sizes_between(y, depth, y.rank());
  const Value matrix = reshape(y, {product(sizes_between(y, 0, depth)), product(columns)});
  return split_axis(matmul_any_rank(merge_axes(x, rows, x.rank()), matrix), -1, columns);
}

Value import_linear(Call& call) {
  const Value weight = transposed_if(call.flag("transpose_weight"), call.operand("weight"));
  return matmul_any_rank(call.operand("input"), weight) + call.operand("bias");
}

Value import_addmm(Call& call) {
  return times(matmul_any_rank(call.operand("X"), call.operand("Y")), call.real("alpha", 1)) +
         times(call.operand("Input"), call.real("beta", 1));
}

constexpr std::string_view kReduction = "X axis=dim; keepdim=keep_dim dtype=out_dtype";
constexpr std::string_view kNorm = "X Scale Bias; data_format=data_layout";

constexpr Operator kReductionOperators[] = {
    {"addmm", "Input X Y; alpha=Alpha beta=Beta", import_addmm},
    {"affine_channel", kNorm, import_channel_norm<unchanged>},
    {"all reduce_all", kReduction, import_reduce<combined_truth<Op::Minimum>>},
    {"any reduce_any", kReduction, import_reduce<combined_truth<Op::Maximum>>},
    {"argmax arg_max", "X axis", import_arg<Op::Maximum>},
    {"argmin arg_min", "X axis", import_arg<Op::Minimum>},
    {"batch_norm", "X Mean Variance Scale Bias; data_format=data_layout", import_batch_norm},
    {"cumsum", "X axis", import_cumsum},
    {"einsum", "X=Operands", [](Call& call) { return einsum(call.text("equation", ""), call.operands()); }},
    {"group_norm", kNorm, import_channel_norm<by_group>},
    {"instance_norm", kNorm, import_channel_norm<by_instance>},
    {"layer_norm", kNorm, import_layer_norm},
    {"linear_v2", "input weight bias", import_linear},
    {"log_softmax", "X", [](Call& call) { return log_softmax(call.operand(), call.integer("axis", -1)); }},
    {"logsumexp", kReduction, import_reduce<log_sum_exp>},
    {"matmul matmul_v2 bmm", "X Y; transpose_x=trans_x=transpose_X transpose_y=trans_y=transpose_Y", import_matmul},
    {"max reduce_max", kReduction, import_reduce<combined<Op::Maximum>>},
    {"mean reduce_mean", kReduction, import_reduce<mean>},
    {"min reduce_min", kReduction, import_reduce<combined<Op::Minimum>>},
    {"mul", "X Y", import_mul},
    {"norm", "X", import_unit_norm},
    {"p_norm", "X; reduce_all=asvector", import_p_norm},
    {"prod reduce_prod", kReduction, import_reduce<combined<Op::Multiply>>},
    {"softmax", "X", [](Call& call) { return softmax(call.operand(), call.integer("axis", -1)); }},
    {"sum reduce_sum", kReduction, import_sum},
};

}  // namespace

Operators reduction_operators() { return kReductionOperators; }

}  // namespace kiln::paddle
