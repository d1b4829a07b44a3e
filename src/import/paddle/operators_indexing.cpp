// Operators that read or write elements by position.
#include <algorithm>

#include "import/paddle/operators.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"
#include "ops/sorting.h"

namespace kiln::paddle {
namespace {

/// x[starts:ends:steps], less the axes that a single index picked.
Value slice_as_asked(Call& call, Value x) {
  const Integers axes = call.integers("axes"), picked = call.integers("decrease_axis");
  const Integers steps = call.has("steps") ? call.integers("steps") : Integers(axes.size(), 1);
  const Values starts = call.entries("starts"), ends = call.entries("ends");
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    fail("the starts, ends, axes and steps differ in length");
  }
  for (size_t index = 0; index < axes.size(); ++index) {
    constexpr int64_t kOpen = std::numeric_limits<int64_t>::max();
    const bool is_picked = std::ranges::contains(picked, axes[index]);
    if (is_picked && !known_sizes(starts[index])) {
      x = gather(x, starts[index], axes[index]);
      continue;
    }
    const Size start = sizes_in(starts[index], "starts").front();
    Size end = sizes_in(ends[index], "ends").front();
    // x[i] is written as x[i:i + 1], even for -1.
    if (start == -1 && end == 0 && is_picked) end = kOpen;
    // Going backwards, Paddle 2 takes -1 for the place before the first.
    if (call.is_legacy() && steps[index] < 0 && end == -1) end = -kOpen;
    x = slice_clamped(x, axes[index], start, end, steps[index]);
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

Value import_index_put(Call& call) {
  const Value x = call.operand(), value = call.operand("value");
  Values indices;
  for (const Value index : call.operands("indices")) {
    if (index.dtype() != DType::Bool) {
      indices.push_back(cast(index, DType::I64));
      continue;
    }
    for (const Value row : split(nonzero_coordinates(index), 0, Shape(index.rank(), 1)))
      indices.push_back(squeeze(row, {0}));
  }
  if (std::ssize(indices) > x.rank()) fail("there are {} indices for {}", indices.size(), x.type());
  Shape shape;
  for (const Value index : indices) shape = broadcast_shapes(shape, index.shape());
  for (Value& index : indices) index = unsqueeze(expand(index, shape), {-1});
  shape.insert(shape.end(), x.shape().begin() + std::ssize(indices), x.shape().end());
  return scatter_nd(x, concat(indices, -1), expand(value, shape),
                    call.flag("accumulate") ? std::optional(Op::Add) : std::nullopt);
}

/// Without "overwrite", a row that is named becomes the sum of its updates.
Value import_scatter(Call& call) {
  const Value x = call.operand(), rows = cast(reshape(call.operand("Ids"), {call.operand("Ids").count()}), DType::I64);
  const Value updates = slice_axis(with_rank(call.operand("Updates"), x.rank()), 0, 0, rows.size(0));
  if (call.flag("overwrite", true)) return scatter(x, rows, updates);
  return scatter(scatter(x, rows, expand(scalar(call.graph(), 0, x.dtype()), updates.shape())), rows, updates, Op::Add);
}

Value import_scatter_nd_add(Call& call) {
  return scatter_nd(call.operand(), call.operand("Index"), call.operand("Updates"), Op::Add);
}

Value import_put_along_axis(Call& call) {
  const auto combine = call.choice<std::optional<Op>>("reduce", {{"assign", {}},
                                                                 {"add", Op::Add},
                                                                 {"mul", Op::Multiply},
                                                                 {"multiply", Op::Multiply},
                                                                 {"amin", Op::Minimum},
                                                                 {"amax", Op::Maximum}});
  if (combine && !call.flag("include_self", true)) fail("include_self=False is not supported");
  const Value indices = call.operand("Index"), values = call.operand("Value");
  const Value updates = slice(values, Shape(indices.rank(), 0), Integers(indices.rank(), 1), indices.shape());
  return scatter_elements(call.operand("Input"), indices, updates, call.integer("axis"), combine);
}

Values import_top_k(Call& call) {
  return top_k(call.operand(), call.integer("axis", -1), call.size("k"), call.flag("largest", true));
}

Values import_argsort(Call& call) {
  const Value x = call.operand();
  const int axis = normalize_axis(call.integer("axis", -1), x.rank());
  return top_k(x, axis, x.size(axis), call.flag("descending"));
}

Value import_sequence_mask(Call& call) {
  const Value lengths = cast(call.operand(), DType::I64);
  Size longest = call.size("maxlen");
  if (longest.range().high < 0) {
    longest = sizes_in(reduce(Op::Maximum, reshape(lengths, {lengths.count()}), {0}), "greatest length").front();
  }
  return convert(less(iota(call.graph(), longest), unsqueeze(lengths, {-1})), call.dtype());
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
  return convert(one_hot(ids, call.size("depth"), -1), call.dtype(DType::F32));
}

Value import_triangle(Call& call) {
  return triangle(call.operand(), call.number("diagonal", DType::I64, 0), !call.flag("lower", call.type() == "tril"));
}

Value import_masked_select(Call& call) {
  const Shape shape = broadcast_shapes(call.operand().shape(), call.operand("Mask").shape());
  const auto flat = [&](Value each) { return reshape(expand(each, shape), {product(shape)}); };
  return gather(flat(call.operand()), nonzero(flat(call.operand("Mask"))), 0);
}

constexpr Operator kIndexingOperators[] = {
    {"argsort", "X", import_argsort},
    {"embedding lookup_table lookup_table_v2", "Ids W", import_embedding},
    {"gather index_select", "X Index axis=Axis=dim", import_gather},
    {"gather_nd", "X Index", [](Call& call) { return gather_nd(call.operand(), call.operand("Index"), 0); }},
    {"index_put", "X=x indices value", import_index_put},
    {"index_sample", "X Index", [](Call& call) { return gather_elements(call.operand(), call.operand("Index"), 1); }},
    {"masked_select", "X Mask", import_masked_select},
    {"nonzero where_index", "X=Condition",
     [](Call& call) { return transpose(nonzero_coordinates(call.operand()), {1, 0}); }},
    {"one_hot one_hot_v2", "X depth=depth_tensor", import_one_hot},
    {"put_along_axis", "Input Index Value; axis=Axis reduce=Reduce include_self=Include_self", import_put_along_axis},
    {"scatter", "X Ids Updates", import_scatter},
    {"scatter_nd_add", "X Index Updates", import_scatter_nd_add},
    {"sequence_mask", "X MaxLenTensor=maxlen; dtype=out_dtype", import_sequence_mask},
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
    {"topk top_k top_k_v2", "X k=K", import_top_k},
    {"tril triu tril_triu", "X", import_triangle},
};

}  // namespace

Operators indexing_operators() { return kIndexingOperators; }

}  // namespace kiln::paddle
