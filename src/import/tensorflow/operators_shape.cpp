// Ops that make tensors, or rearrange their elements.
#include <algorithm>
#include <numeric>

#include "import/tensorflow/call.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln::tensorflow {
namespace {

using Relation = Requirement::Relation;

DType size_type(const Call& call) { return call.dtype("out_type", DType::I32); }

Values import_shapes(const Call& call) {
  Values shapes;
  for (const Value x : call.inputs()) shapes.push_back(sizes(call.graph(), x.shape(), size_type(call)));
  return shapes;
}

Value import_size(const Call& call) { return size_scalar(call.graph(), call.input(0).count(), size_type(call)); }
Value import_rank(const Call& call) { return size_scalar(call.graph(), call.input(0).rank(), DType::I32); }
Value import_fill(const Call& call) { return expand(call.scalar_input(1), sizes_in(call.input(0), "shape")); }
Value import_broadcast_to(const Call& call) { return expand(call.input(0), sizes_in(call.input(1), "shape")); }
Value import_range(const Call& call) {
  return arange(call.scalar_input(0), call.scalar_input(1), call.scalar_input(2));
}

template <int kNumber>
Value filled_like(const Call& call) {
  return expand(scalar(call.graph(), kNumber, call.input(0).dtype()), call.input(0).shape());
}

Value import_reshape(const Call& call) {
  return reshape_inferring(call.input(0), sizes_in(call.input(1), "shape"), false);
}

Value import_transpose(const Call& call) { return transpose(call.input(0), integers_in(call.input(1), "permutation")); }
Value import_expand_dims(const Call& call) { return unsqueeze(call.input(0), {integer_in(call.input(1), "axis")}); }
Value import_tile(const Call& call) { return tile(call.input(0), sizes_in(call.input(1), "multiples")); }

Value import_squeeze(const Call& call) {
  const Integers axes = call.integers("squeeze_dims", Integers());
  return axes.empty() ? squeeze_all(call.input(0)) : squeeze(call.input(0), axes);
}

/// The axis is the first input of the older op, and the last of the newer.
Value import_concat(const Call& call) {
  Values parts = call.inputs();
  const size_t position = call.op() == "Concat" ? 0 : parts.size() - 1;
  const int64_t axis = integer_in(call.input(position), "axis");
  parts.erase(parts.begin() + position);
  return concat(std::move(parts), axis);
}

Value import_pack(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  Values parts = call.inputs();
  for (Value& part : parts) part = unsqueeze(part, {axis});
  return concat(std::move(parts), axis);
}

Values equal_parts(Value x, int64_t axis, int64_t count) {
  constexpr int64_t kMostParts = 1 << 16;
  if (count < 1 || count > kMostParts) fail("a tensor cannot be cut into {} parts", count);
  return split(x, axis, Shape(count, floor_divide(x.size(normalize_axis(axis, x.rank())), count)));
}

Values import_unpack(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  Values parts = equal_parts(call.input(0), axis, call.integer("num"));
  for (Value& part : parts) part = squeeze(part, {axis});
  return parts;
}

Values import_split(const Call& call) {
  return equal_parts(call.input(1), integer_in(call.input(0), "axis"), call.integer("num_split"));
}

Values import_split_v(const Call& call) {
  const Value x = call.input(0);
  const int axis = normalize_axis(integer_in(call.input(2), "axis"), x.rank());
  Shape lengths = sizes_in(call.input(1), "lengths");
  if (const auto open = std::ranges::find(lengths, -1); open != lengths.end()) {
    *open = x.size(axis) - std::accumulate(lengths.begin(), lengths.end(), Size(1));
  }
  return split(x, axis, lengths);
}

Value import_reverse(const Call& call) {
  Value x = call.input(0);
  for (const int64_t axis : integers_in(call.input(1), "axes")) x = flip(x, axis);
  return x;
}

Value import_roll(const Call& call) {
  Value x = call.input(0);
  const Shape shifts = sizes_in(call.input(1), "shifts");
  const Integers axes = integers_in(call.input(2), "axes");
  if (shifts.size() != axes.size()) fail("there are {} shifts for {} axes", shifts.size(), axes.size());
  for (size_t index = 0; index < axes.size(); ++index) {
    const Size length = x.size(normalize_axis(axes[index], x.rank())), moved = modulo(shifts[index], max(length, 1));
    const Values parts = split(x, axes[index], {length - moved, moved});
    x = concat({parts[1], parts[0]}, axes[index]);
  }
  return x;
}

/// The two columns of a matrix of amounts that are not negative.
std::pair<Shape, Shape> margins_in(Value matrix, size_t rows, std::string_view role) {
  const Shape amounts = sizes_in(matrix, role);
  if (amounts.size() != 2 * rows) fail("the {} must be a matrix of {} by 2, not {}", role, rows, matrix.type());
  std::pair<Shape, Shape> margins;
  for (size_t index = 0; index < amounts.size(); ++index) {
    matrix.graph().require(0, Relation::AtMost, amounts[index], "a margin must be at least {}, not {}");
    (index % 2 == 0 ? margins.first : margins.second).push_back(amounts[index]);
  }
  return margins;
}

Value import_pad(const Call& call) {
  const Value x = call.input(0);
  const auto [before, after] = margins_in(call.input(1), x.rank(), "paddings");
  if (call.op() == "Pad") return pad(x, before, after);
  if (call.op() == "PadV2") return pad(x, before, after, call.input(2));
  const std::string_view mode = call.text("mode");
  if (mode != "REFLECT" && mode != "SYMMETRIC") fail("the mode \"{}\" is not supported", mode);
  return pad_from_within(x, before, after, mode == "REFLECT" ? Border::Reflect : Border::Symmetric);
}

/// The blocks of SpaceToBatchND or its inverse, and its margins on every axis.
struct Blocks {
  Shape extent;
  Shape before;
  Shape after;
  /// From [batch, blocks 1, extent 1, ..., blocks n, extent n, rest...] to [extents..., batch, blocks..., rest...].
  Integers permutation;

  explicit Blocks(const Call& call) : extent(to_shape(integers_in(call.input(1), "block shape"))) {
    const int64_t count = std::ssize(extent), rank = call.input(0).rank();
    if (count >= rank || std::ranges::any_of(extent, [](const Size& size) { return size.constant() < 1; })) {
      fail("{} cannot be cut into blocks of {}", call.input(0).type(), bracketed(extent));
    }
    std::tie(before, after) = margins_in(call.input(2), count, "margins");
    for (Shape* margin : {&before, &after}) {
      margin->insert(margin->begin(), 0);
      margin->resize(rank, 0);
    }
    for (int64_t axis = 1; axis <= count; ++axis) permutation.push_back(2 * axis);
    permutation.push_back(0);
    for (int64_t axis = 1; axis <= count; ++axis) permutation.push_back(2 * axis - 1);
    for (int64_t axis = 2 * count + 1; axis < rank + count; ++axis) permutation.push_back(axis);
  }
};

Value import_space_to_batch(const Call& call) {
  const Blocks blocks(call);
  Value x = pad(call.input(0), blocks.before, blocks.after);
  for (int64_t axis = std::ssize(blocks.extent); axis > 0; --axis) {
    const Size& extent = blocks.extent[axis - 1];
    x = split_axis(x, axis, {floor_divide(x.size(axis), extent), extent});
  }
  return merge_axes(transpose(x, blocks.permutation), 0, std::ssize(blocks.extent) + 1);
}

Value before_reshapes(Value x) {
  while (x.op() == Op::Reshape) x = x.producer().input(0);
  return x;
}

/// TensorFlow spells a dilated convolution as a plain one of SpaceToBatchND's result. If `y` is that, this gives the
/// dilated convolution, which equals `y` with its blocks put back. One of a single axis runs as an image of one row.
std::optional<Value> as_dilated_conv(Value y, const Blocks& blocks) {
  const Node& node = before_reshapes(y).producer();
  const int count = static_cast<int>(blocks.extent.size());
  if (node.op() != Op::Conv || y.rank() != count + 2) return std::nullopt;
  const Value cells = before_reshapes(node.input(0));
  if (cells.op() != Op::Transpose || cells.producer().attributes().integers("permutation") != blocks.permutation ||
      sizes_between(cells, 0, count) != blocks.extent) {
    return std::nullopt;
  }
  const Integers row = node.output().rank() > y.rank() ? Integers{1} : Integers{};
  Window window = Window::from(node.attributes());
  const Integers ones(window.rank(), 1);
  const Shape zeros(window.rank(), 0);
  const bool is_plain =
      window.strides == ones && window.dilations == ones && window.before == zeros && window.after == zeros;
  if (!is_plain || unsqueeze(y, row).shape() != node.output().shape() ||
      unsqueeze(merge_axes(cells, 0, count + 1), row).shape() != node.input(0).shape()) {
    return std::nullopt;
  }
  Value x = cells.producer().input(0);
  for (int axis = 1; axis <= count; ++axis) x = merge_axes(x, axis, axis + 2);
  std::ranges::copy(evaluate(blocks.extent), window.dilations.end() - count);
  return squeeze(conv(unsqueeze(x, row), node.input(1), window, node.attributes().integer("groups")), row);
}

Value put_blocks_back(Value x, const Blocks& blocks) {
  Shape leading = blocks.extent;
  leading.push_back(floor_divide(x.size(0), product(blocks.extent)));
  Integers inverse(blocks.permutation.size());
  for (size_t axis = 0; axis < inverse.size(); ++axis) inverse[blocks.permutation[axis]] = axis;
  x = transpose(split_axis(x, 0, leading), inverse);
  for (int64_t axis = 1; axis <= std::ssize(blocks.extent); ++axis) x = merge_axes(x, axis, axis + 2);
  return x;
}

Value import_batch_to_space(const Call& call) {
  const Blocks blocks(call);
  const std::optional<Value> dilated = as_dilated_conv(call.input(0), blocks);
  const Value x = dilated ? *dilated : put_blocks_back(call.input(0), blocks);
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = shape[axis] - blocks.before[axis] - blocks.after[axis];
  return slice(x, blocks.before, Integers(x.rank(), 1), std::move(shape));
}

constexpr Operator kShapeOperators[] = {
    {"BatchToSpaceND", import_batch_to_space},
    {"BroadcastTo", import_broadcast_to},
    {"Concat", import_concat},
    {"ConcatV2", import_concat},
    {"ExpandDims", import_expand_dims},
    {"Fill", import_fill},
    {"MirrorPad", import_pad},
    {"OnesLike", filled_like<1>},
    {"Pack", import_pack},
    {"Pad", import_pad},
    {"PadV2", import_pad},
    {"Range", import_range},
    {"Rank", import_rank},
    {"Reshape", import_reshape},
    {"ReverseV2", import_reverse},
    {"Roll", import_roll},
    {"Shape", import_shapes},
    {"ShapeN", import_shapes},
    {"Size", import_size},
    {"SpaceToBatchND", import_space_to_batch},
    {"Split", import_split},
    {"SplitV", import_split_v},
    {"Squeeze", import_squeeze},
    {"Tile", import_tile},
    {"Transpose", import_transpose},
    {"Unpack", import_unpack},
    {"VariableShape", import_shapes},
    {"ZerosLike", filled_like<0>},
};

}  // namespace

Operators shape_operators() { return kShapeOperators; }

}  // namespace kiln::tensorflow
