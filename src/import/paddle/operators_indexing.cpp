// Operators that read or write elements by position.
#include <algorithm>

#include "import/paddle/operators.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln::paddle {
namespace {

/// x[starts:ends:steps], less the axes that a single index picked.
Value slice_as_asked(Call& call, Value x) {
  const Integers axes = call.integers("axes"), picked = call.integers("decrease_axis");
  const Shape starts = call.sizes("starts"), ends = call.sizes("ends");
  const Integers steps = call.has("steps") ? call.integers("steps") : Integers(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    fail("the starts, ends, axes and steps differ in length");
  }
  for (size_t index = 0; index < axes.size(); ++index) {
    constexpr int64_t kOpen = std::numeric_limits<int64_t>::max();
    Size end = ends[index];
    // x[i] is written as x[i:i + 1], even for -1.
    if (starts[index] == -1 && end == 0 && std::ranges::count(picked, axes[index]) > 0) end = kOpen;
    // Going backwards, Paddle 2 takes -1 for the place before the first.
    if (call.is_legacy() && steps[index] < 0 && end == -1) end = -kOpen;
    x = slice_clamped(x, axes[index], starts[index], end, steps[index]);
  }
  return squeeze(x, picked);
}

Value import_slice(Call& call) { return slice_as_asked(call, call.operand("Input")); }

Value import_set_value(Call& call) {
  const Value x = call.operand("Input");
  const Value places =
      unsqueeze(slice_as_asked(call, reshape(iota(call.graph(), x.count()), x.shape())), call.integers("none_axes"));
  Value updates = call.has_operand("values") ? cast(call.operand("values"), x.dtype())
                                             : reshape(call.numbers("values", x.dtype()), call.sizes("shape"));
  if (updates.rank() > places.rank()) updates = squeeze(updates, axes_between(0, updates.rank() - places.rank()));
  const auto flat = [](Value each) { return reshape(each, {each.count()}); };
  return reshape(scatter(flat(x), flat(places), flat(expand(updates, places.shape()))), x.shape());
}

Value import_gather(Call& call) {
  const Value indices = call.operand("Index");
  return gather(call.operand(), indices.rank() == 2 ? squeeze(indices, {1}) : indices, call.integer("axis", 0));
}

Value import_take_along_axis(Call& call) {
  return gather_elements(call.operand("Input"), call.operand("Index"), call.integer("axis"));
}

Value import_embedding(Call& call) {
  const Value ids = call.type() == "lookup_table" ? squeeze(call.operand("Ids"), {-1}) : call.operand("Ids");
  const Value rows = gather(call.operand("W"), ids, 0);
  const int64_t padding = call.integer("padding_idx", -1);
  return padding == -1 ? rows : select(unsqueeze(equal(ids, static_cast<double>(padding)), {-1}), 0, rows);
}

Value import_one_hot(Call& call) {
  const Value ids = call.is_legacy() && call.type() == "one_hot" ? squeeze(call.operand(), {-1}) : call.operand();
  const Shape depth = call.sizes("depth");
  if (depth.size() != 1) fail("the depth must be one number, not {}", bracketed(depth));
  return convert(one_hot(ids, depth.front(), -1), call.dtype(DType::F32));
}

Value import_triangle(Call& call) {
  return triangle(call.operand(), call.number("diagonal", DType::I64, 0), !call.flag("lower", call.type() == "tril"));
}

Value import_masked_select(Call& call) {
  const Shape shape = broadcast_shapes(call.operand().shape(), call.operand("Mask").shape());
  const auto flat = [&](Value each) { return reshape(expand(each, shape), {product(shape)}); };
  return gather(flat(call.operand()), nonzero(flat(call.operand("Mask"))), 0);
}

constexpr Operator kOperators[] = {
    {"embedding lookup_table lookup_table_v2", "Ids W", import_embedding},
    {"gather index_select", "X Index axis=Axis=dim", import_gather},
    {"gather_nd", "X Index", [](Call& call) { return gather_nd(call.operand(), call.operand("Index"), 0); }},
    {"masked_select", "X Mask", import_masked_select},
    {"nonzero where_index", "X=Condition",
     [](Call& call) {
       return transpose(nonzero_coordinates(call.operand()), {1, 0});
     }},
    {"one_hot one_hot_v2", "X depth=depth_tensor", import_one_hot},
    {"set_value",
     "Input starts=StartsTensorList ends=EndsTensorList steps=StepsTensorList; decrease_axis=decrease_axes "
     "values=ValueTensor=fp32_values=int32_values=int64_values=bool_values=fp64_values",
     import_set_value},
    {"set_value_with_tensor", "Input values starts ends steps; decrease_axis=decrease_axes", import_set_value},
    {"slice strided_slice",
     "Input starts=StartsTensor=StartsTensorList ends=EndsTensor=EndsTensorList "
     "steps=StridesTensor=StridesTensorList=strides",
     import_slice},
    {"take_along_axis", "Input Index; axis=Axis", import_take_along_axis},
    {"tril triu tril_triu", "X", import_triangle},
};

}  // namespace

Operators indexing_operators() { return kOperators; }

}  // namespace kiln::paddle
