// Constants, and operators that rearrange elements.
#include <algorithm>
#include <numeric>

#include "import/paddle/operators.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln::paddle {
namespace {

Value import_full(Call& call) { return expand(call.number("value", call.dtype()), call.sizes("shape")); }

Value import_full_like(Call& call) {
  const Value x = call.operand();
  return expand(call.number("value", call.dtype(x.dtype())), x.shape());
}

Value import_full_batch(Call& call) {
  const Value x = call.operand("Input");
  Shape shape = call.sizes("shape");
  shape[normalize_axis(call.integer("output_dim_idx", 0), static_cast<int>(shape.size()))] =
      x.size(normalize_axis(call.integer("input_dim_idx", 0), x.rank()));
  return expand(call.number("value", call.dtype()), std::move(shape));
}

Value import_full_int_array(Call& call) { return sizes(call.graph(), call.sizes("value"), call.dtype()); }

Value import_assign_value(Call& call) {
  call.ignore("output");
  return reshape(call.numbers("values", call.dtype()), call.sizes("shape"));
}

Value import_arange(Call& call) {
  const DType dtype = call.dtype(call.operand("Start").dtype());
  return arange(call.number("Start", dtype), call.number("End", dtype), call.number("Step", dtype));
}

Value import_linspace(Call& call) {
  const Size count = call.size("Num");
  const Value start = call.number("Start", DType::F64), stop = call.number("Stop", DType::F64);
  const Value share =
      cast(iota(call.graph(), count), DType::F64) / size_scalar(call.graph(), max(count - 1, 1), DType::F64);
  return convert(start + (stop - start) * share, call.dtype());
}

Value import_eye(Call& call) {
  const Size rows = call.size("num_rows"), columns = call.size("num_columns");
  return convert(one_hot(iota(call.graph(), rows), columns == -1 ? rows : columns, -1), call.dtype());
}

template <DType dtype>
Value import_shape(Call& call) {
  return sizes(call.graph(), call.operand("Input").shape(), dtype);
}

Value import_flatten(Call& call) {
  const Value x = with_rank(call.operand(), 1);
  return merge_axes(x, normalize_axis(call.integer("start_axis", 1), x.rank()),
                    normalize_axis(call.integer("stop_axis", 1), x.rank()) + 1);
}

Value import_flatten_to_matrix(Call& call) {
  const Value x = call.operand();
  const int64_t axis = call.integer("axis", 1);
  return merge_axes(merge_axes(x, axis, x.rank()), 0, axis);
}

/// An axis that is not 1 stays. A dynamic one is taken to be 1, as Paddle does when it infers shapes.
Value import_squeeze(Call& call) {
  const Value x = call.operand();
  const Integers asked = call.integers("axis");
  if (asked.empty() || x.rank() == 0) return squeeze_all(x);
  std::set<int64_t> axes;
  for (const int64_t axis : asked) {
    if (may_be_one(x.size(normalize_axis(axis, x.rank())))) axes.insert(normalize_axis(axis, x.rank()));
  }
  return squeeze(x, {axes.begin(), axes.end()});
}

Value import_unsqueeze(Call& call) {
  Value x = call.operand();
  for (const int64_t axis : call.integers("axis")) x = unsqueeze(x, {axis});
  return x;
}

Value import_stack(Call& call) {
  const int64_t axis = call.integer("axis", 0);
  Values parts = call.operands();
  for (Value& part : parts) part = unsqueeze(part, {axis});
  return concat(std::move(parts), axis);
}

Values import_split(Call& call) {
  const Value x = call.operand();
  const int axis = normalize_axis(call.integer("axis", 0), x.rank());
  Shape lengths = call.sizes("sections");
  if (lengths.empty()) lengths.assign(call.result_count(), floor_divide(x.size(axis), call.result_count()));
  if (const auto open = std::ranges::find(lengths, Size(-1)); open != lengths.end()) {
    *open = x.size(axis) - std::accumulate(lengths.begin(), lengths.end(), Size(1));
  }
  return split(x, axis, lengths);
}

Values import_unstack(Call& call) {
  const int64_t axis = call.integer("axis", 0);
  Values parts = split(call.operand(), axis, Shape(call.result_count(), 1));
  for (Value& part : parts) part = squeeze(part, {axis});
  return parts;
}

/// A size of -1 keeps the operand's own.
Value expand_to(Value x, Shape shape) {
  if (x.rank() > std::ssize(shape)) fail("{} does not broadcast to {}", x.type(), bracketed(shape));
  x = with_rank(x, static_cast<int>(shape.size()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == -1) shape[axis] = x.size(axis);
  }
  return expand(x, std::move(shape));
}

Value import_expand_as(Call& call) {
  return expand_to(call.operand(), call.has_operand("Y") ? call.operand("Y").shape() : call.sizes("target_shape"));
}

Value import_tile(Call& call) {
  Shape repeats = call.sizes("repeat_times");
  const Value x = with_rank(call.operand(), static_cast<int>(repeats.size()));
  repeats.insert(repeats.begin(), x.rank() - repeats.size(), 1);
  return tile(x, repeats);
}

Values import_meshgrid(Call& call) {
  Values grids = call.operands();
  Shape shape;
  for (const Value vector : grids) shape.push_back(vector.count());
  const int rank = static_cast<int>(grids.size());
  for (int axis = 0; axis < rank; ++axis) grids[axis] = expand(along_axis(grids[axis], axis, rank), shape);
  return grids;
}

Values import_broadcast_tensors(Call& call) {
  Values parts = call.operands();
  Shape shape;
  for (const Value part : parts) shape = broadcast_shapes(shape, part.shape());
  for (Value& part : parts) part = expand(part, shape);
  return parts;
}

Value import_flip(Call& call) {
  Value x = call.operand();
  for (const int64_t axis : call.integers("axis")) x = flip(x, axis);
  return x;
}

Value import_roll(Call& call) {
  const Value whole = call.operand();
  const Shape shifts = call.sizes("shifts");
  Integers axes = call.integers("axis");
  Value x = axes.empty() ? reshape(whole, {whole.count()}) : whole;
  if (axes.empty()) axes = {0};
  if (axes.size() != shifts.size()) fail("there are {} shifts for {} axes", shifts.size(), axes.size());
  for (size_t index = 0; index < axes.size(); ++index) {
    const Size& length = x.size(normalize_axis(axes[index], x.rank()));
    if (length == 0) continue;
    const Size shift = modulo(shifts[index], length);
    x = concat({slice_axis(x, axes[index], length - shift, shift), slice_axis(x, axes[index], 0, length - shift)},
               axes[index]);
  }
  return reshape(x, whole.shape());
}

Value import_pad(Call& call) {
  const Value x = call.operand();
  const Shape amounts = call.sizes("paddings");
  if (std::ssize(amounts) != 2 * x.rank()) fail("there are {} paddings for {} axes", amounts.size(), x.rank());
  Shape before, after;
  for (size_t index = 0; index < amounts.size(); ++index) (index % 2 == 0 ? before : after).push_back(amounts[index]);
  return pad(x, before, after, call.number("pad_value", x.dtype(), 0));
}

Value import_pad3d(Call& call) {
  const Shape amounts = call.sizes("paddings");  // From the last axis to the first.
  if (amounts.size() != 6 || call.operand().rank() != 5) fail("it takes 6 paddings and a tensor of rank 5");
  const Shape before{0, 0, amounts[4], amounts[2], amounts[0]}, after{0, 0, amounts[5], amounts[3], amounts[1]};
  const auto border = call.choice<std::optional<Border>>(
      "mode",
      {{"constant", {}}, {"replicate", Border::Edge}, {"reflect", Border::Reflect}, {"circular", Border::Wrap}});
  return with_channels_first(call, [&](Value x) {
    return border ? pad_from_within(x, before, after, *border)
                  : pad(x, before, after, call.number("value", x.dtype(), 0));
  });
}

constexpr Operator kShapeOperators[] = {
    {"arange range", "Start End Step", import_arange},
    {"assign_value", "output; values=ValuesTensor=fp32_values=int32_values=int64_values=bool_values=fp64_values",
     import_assign_value},
    {"broadcast_tensors", "X", import_broadcast_tensors},
    {"concat", "X axis=AxisTensor", [](Call& call) { return concat(call.operands(), call.integer("axis", 0)); }},
    {"expand expand_v2", "X Shape=expand_shapes_tensor=shape",
     [](Call& call) { return expand_to(call.operand(), call.sizes("shape")); }},
    {"expand_as expand_as_v2", "X Y", import_expand_as},
    {"eye", "num_rows num_columns", import_eye},
    {"flatten flatten_contiguous_range", "X", import_flatten},
    {"flatten2 legacy:flatten", "X", import_flatten_to_matrix},
    {"flip", "X", import_flip},
    {"full full_with_tensor fill_constant", "ValueTensor=str_value=value shape=ShapeTensor=ShapeTensorList",
     import_full},
    {"full_batch_size_like fill_constant_batch_size_like", "Input; str_value=value", import_full_batch},
    {"full_int_array", "", import_full_int_array},
    {"full_like fill_any_like", "X value", import_full_like},
    {"linspace", "Start Stop Num", import_linspace},
    {"meshgrid", "X", import_meshgrid},
    {"numel size", "Input", [](Call& call) { return size_scalar(call.graph(), call.operand("Input").count()); }},
    {"pad", "X pad_value", import_pad},
    {"pad3d", "X paddings=Paddings; value=pad_value", import_pad3d},
    {"reshape reshape2", "X shape=ShapeTensor=Shape",
     [](Call& call) { return reshape_inferring(call.operand(), call.sizes("shape"), true); }},
    {"roll", "X shifts=ShiftsTensor", import_roll},
    {"shape", "Input", import_shape<DType::I32>},
    {"shape64", "Input", import_shape<DType::I64>},
    {"split", "X sections=SectionsTensorList axis=AxisTensor", import_split},
    {"split_with_num", "X axis", import_split},
    {"squeeze squeeze2", "X axis=axes", import_squeeze},
    {"stack", "X", import_stack},
    {"tile legacy:expand",
     "X repeat_times=RepeatTimes=repeat_times_tensor=ExpandTimes=expand_times_tensor=expand_times", import_tile},
    {"transpose transpose2", "X; perm=axis",
     [](Call& call) { return transpose(call.operand(), call.integers("perm")); }},
    {"unsqueeze unsqueeze2", "X axis=AxesTensorList=AxesTensor=axes", import_unsqueeze},
    {"unstack unbind", "X", import_unstack},
};

}  // namespace

Operators shape_operators() { return kShapeOperators; }

}  // namespace kiln::paddle
