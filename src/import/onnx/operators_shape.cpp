// Constants, and operators that rearrange elements.
#include <algorithm>

#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

Tensor constant_elements(Call& call) {
  if (call.has("value_int")) return Tensor::from_integers(DType::I64, {}, Integers{call.integer("value_int")});
  if (call.has("value_float")) return Tensor::from_reals(DType::F32, {}, std::vector{call.real("value_float")});
  if (call.has("value_ints")) {
    const Integers values = call.integers("value_ints");
    return Tensor::from_integers(DType::I64, {std::ssize(values)}, values);
  }
  if (call.has("value_floats")) {
    const std::vector<double> values = call.reals("value_floats");
    return Tensor::from_reals(DType::F32, {std::ssize(values)}, values);
  }
  if (!call.has("value")) fail("strings and sparse tensors are not supported");
  return call.tensor("value");
}

Value import_constant(Call& call) {
  return call.tensors().weights().add_literal(call.graph(), call.outputs().front(), constant_elements(call));
}

Value import_constant_of_shape(Call& call) {
  Graph& graph = call.graph();
  const Value fill = call.has("value") ? constant(graph, call.tensor("value")) : scalar(graph, 0, DType::F32);
  return expand(widen(reshape(fill, {})), call.sizes_input(0, "shape"));
}

Value import_shape(Call& call) {
  const Value x = call.input(0);
  const int64_t rank = x.rank();
  const auto clamped = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = clamped(call.integer("start", 0));
  return sizes(call.graph(), sizes_between(x, start, std::max(start, clamped(call.integer("end", rank)))));
}

Value import_reshape(Call& call) {
  return reshape_inferring(call.input(0), call.sizes_input(1, "shape"), !call.flag("allowzero"));
}

Value import_flatten(Call& call) {
  const Value x = call.input(0);
  const int64_t given = call.integer("axis", 1);
  const int64_t axis = given == x.rank() ? given : normalize_axis(given, x.rank());
  return reshape(x, {product(sizes_between(x, 0, axis)), product(sizes_between(x, axis, x.rank()))});
}

Value import_squeeze(Call& call) {
  const Integers axes = axes_of(call, 13);
  return axes.empty() ? squeeze_all(call.input(0)) : squeeze(call.input(0), axes);
}

Value import_unsqueeze(Call& call) {
  if (call.opset() < 13) return unsqueeze(call.input(0), call.integers("axes"));
  return unsqueeze(call.input(0), call.integers_input(1, "axes"));
}

Value import_transpose(Call& call) {
  const Value x = call.input(0);
  const Integers axes = axes_between(0, x.rank());
  return transpose(x, call.integers("perm", Integers(axes.rbegin(), axes.rend())));
}

Value import_slice(Call& call) {
  Value x = call.input(0);
  const Shape starts = call.moved_list("starts", 10, 1);
  const Shape ends = call.moved_list("ends", 10, 2);
  const size_t count = starts.size();
  const Integers axes =
      call.has_input(3) ? call.integers_input(3, "axes") : call.integers("axes", axes_between(0, std::ssize(starts)));
  const Integers steps = call.has_input(4) ? call.integers_input(4, "step") : Integers(count, 1);
  if (ends.size() != count || axes.size() != count || steps.size() != count) {
    fail("the starts, ends, axes and steps differ in length");
  }
  for (size_t index = 0; index < count; ++index) {
    x = slice_clamped(x, axes[index], starts[index], ends[index], steps[index]);
  }
  return x;
}

Values import_split(Call& call) {
  const Value x = call.input(0);
  const int axis = normalize_axis(call.integer("axis", 0), x.rank());
  const int64_t count = std::ssize(call.outputs());
  Shape lengths = call.moved_list("split", 13, 1);
  if (lengths.empty()) {
    // Since opset 18 the last part may be shorter.
    lengths.assign(count, call.opset() < 18 ? floor_divide(x.size(axis), count) : ceil_divide(x.size(axis), count));
    if (call.opset() >= 18) lengths.back() = x.size(axis) - lengths.front() * (count - 1);
  }
  if (std::ssize(lengths) != count || call.integer("num_outputs", count) != count) {
    fail("the number of parts differs from its {} outputs", count);
  }
  return split(x, axis, lengths);
}

Value import_pad(Call& call) {
  const Value x = call.input(0);
  const Shape amounts = call.moved_list("pads", 11, 1);
  const Integers axes = call.has_input(3) ? call.integers_input(3, "axes") : axes_between(0, x.rank());
  if (amounts.size() != 2 * axes.size()) fail("there are {} pads for {} axes", amounts.size(), axes.size());
  Shape before(x.rank(), 0), after(x.rank(), 0);
  for (size_t index = 0; index < axes.size(); ++index) {
    before[normalize_axis(axes[index], x.rank())] = amounts[index];
    after[normalize_axis(axes[index], x.rank())] = amounts[index + axes.size()];
  }
  const auto border = call.choice<std::optional<Border>>(
      "mode", {{"constant", {}}, {"edge", Border::Edge}, {"reflect", Border::Reflect}, {"wrap", Border::Wrap}});
  const double fill = call.real("value", 0);
  if (border) return pad_from_within(x, before, after, *border);
  const bool has_fill = call.has_input(2) && call.input(2).count() != 0;
  return pad(x, before, after, has_fill ? Operand(call.input(2)) : Operand(fill));
}

Value import_center_crop_pad(Call& call) {
  const Value x = call.input(0);
  const Shape wanted = call.sizes_input(1, "shape");
  const Integers axes = call.integers("axes", axes_between(0, x.rank()));
  if (wanted.size() != axes.size()) fail("there are {} sizes for {} axes", wanted.size(), axes.size());
  Shape before(x.rank(), 0), after(x.rank(), 0);
  for (size_t index = 0; index < axes.size(); ++index) {
    const int axis = normalize_axis(axes[index], x.rank());
    const Size growth = wanted[index] - x.size(axis);
    before[axis] = floor_divide(max(growth, 0), 2) - floor_divide(max(0 - growth, 0), 2);
    after[axis] = growth - before[axis];
  }
  return pad(x, before, after);
}

template <Value (*rearrange)(Value, int64_t, BlockOrder)>
Value import_blocks(Call& call) {
  return rearrange(
      call.input(0), call.integer("blocksize"),
      call.choice<BlockOrder>("mode", {{"DCR", BlockOrder::CellsFirst}, {"CRD", BlockOrder::ChannelsFirst}}));
}

constexpr Operator kShapeOperators[] = {
    {"CenterCropPad", import_center_crop_pad},
    {"Concat", [](Call& call) { return concat(call.inputs(), call.integer("axis")); }},
    {"Constant", import_constant},
    {"ConstantOfShape", import_constant_of_shape},
    {"DepthToSpace", import_blocks<depth_to_space>},
    {"Expand", [](Call& call) { return broadcast_with(call.input(0), call.sizes_input(1, "shape")); }},
    {"Flatten", import_flatten},
    {"Identity", [](Call& call) { return call.binding(0); }},
    {"Pad", import_pad},
    {"Reshape", import_reshape},
    {"Shape", import_shape},
    {"Size", [](Call& call) { return size_scalar(call.graph(), call.input(0).count()); }},
    {"Slice", import_slice},
    {"SpaceToDepth", import_blocks<space_to_depth>},
    {"Split", import_split},
    {"Squeeze", import_squeeze},
    {"Tile", [](Call& call) { return tile(call.input(0), call.sizes_input(1, "number of repeats")); }},
    {"Transpose", import_transpose},
    {"Unsqueeze", import_unsqueeze},
};

}  // namespace

Operators shape_operators() { return kShapeOperators; }

}  // namespace kiln::onnx
