#include "ops/shapes.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/bounds.h"
#include "ops/reading.h"

namespace kiln {
namespace {

using Relation = Requirement::Relation;

Integers sorted_axes(Integers axes, int rank) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  std::sort(axes.begin(), axes.end());
  if (std::adjacent_find(axes.begin(), axes.end()) != axes.end()) fail("the axes {} repeat", bracketed(axes));
  return axes;
}

/// One end of a slice, as a position from the start of the axis.
struct Bound {
  Size position;
  /// In [0, length]. Both ways of counting clamp by min(distance, length), so the pieces of an axis add up to it.
  Size clamped;
};

Bound bound_at(Graph& graph, const Size& index, const Size& length) {
  // Exporters write the limits of 32 or 64 bits for an open end.
  constexpr int64_t kOpen = std::numeric_limits<int32_t>::max();
  const int64_t reach =
      index.is_constant() ? std::abs(std::clamp(index.constant(), -Size::kLargest, Size::kLargest)) : 0;
  if (reach == kOpen || index == -kOpen - 1 || reach == Size::kLargest) {
    if (reach < Size::kLargest) graph.require(length, Relation::AtMost, reach - 1, "an axis of {} is longer than {}");
    return index.constant() > 0 ? Bound{length, length} : Bound{-1, 0};
  }
  if (never_above(graph, 0, index)) return {index, smaller(graph, index, length)};
  if (index + length == 0) return {0, 0};
  if (never_above(graph, index, -1)) return {index + length, length - smaller(graph, 0 - index, length)};
  const Size position = index + length * min(max(0 - index, 0), 1);
  return {position, min(max(position, 0), length)};
}

/// Gives each axis a new one beside it, repeats along that, and merges the two.
Value repeat(Value x, const Shape& repeats, bool whole_axis) {
  if (std::ssize(repeats) != x.rank()) fail("there are {} repeats for {} axes", repeats.size(), x.rank());
  Shape apart, repeated, merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    merged.push_back(x.size(axis) * repeats[axis]);
    const bool needs_axis = repeats[axis] != 1 && x.size(axis) != 1;
    apart.push_back(x.size(axis));
    repeated.push_back(needs_axis ? x.size(axis) : merged.back());
    if (!needs_axis) continue;
    apart.insert(apart.end() - (whole_axis ? 1 : 0), 1);
    repeated.insert(repeated.end() - (whole_axis ? 1 : 0), repeats[axis]);
  }
  return reshape(expand(reshape(x, apart), repeated), merged);
}

/// Settles the sizes that are read back, and so may turn out to be 0 or -1.
void settle_read_sizes(Value x, Shape& shape, bool zero_copies) {
  Graph& graph = x.graph();
  std::vector<int> unsettled;
  Shape given = shape;  // With 1 for the open size.
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Size& size = shape[axis];
    if (size == -1) given[axis] = 1;
    if (!is_read_back(size) || never_above(graph, 0, size)) continue;
    unsettled.push_back(axis);
    graph.require(-1, Relation::AtMost, size, "a size in a new shape must be at least {}, but is {}");
    const Size copied = zero_copies && axis < x.rank() ? x.size(axis) : 0;
    given[axis] = name_size(graph, max(size, 0 - size) + copied * max(min(1 - size, size + 1), 0));
  }
  const Size rest = floor_divide(x.count(), max(product(given), 1));
  for (const int axis : unsettled) shape[axis] = name_size(graph, given[axis] + (rest - 1) * max(0 - shape[axis], 0));
}

void check_blocks(Value x, int64_t block) {
  if (x.rank() != 4 || block < 1) fail("{} cannot be cut into blocks of {}", x.type(), block);
}

}  // namespace

Integers axes_between(int64_t first, int64_t end) {
  Integers axes(std::max<int64_t>(end - first, 0));
  std::ranges::iota(axes, first);
  return axes;
}

Shape sizes_between(Value x, int64_t first, int64_t end) {
  if (first < 0 || first > end || end > x.rank()) fail("{} has too few axes", x.type());
  return {x.shape().begin() + first, x.shape().begin() + end};
}

Value reshape_inferring(Value x, Shape shape, bool zero_copies) {
  for (int axis = 0; zero_copies && axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.size(normalize_axis(axis, x.rank()));
  }
  if (std::ranges::any_of(shape, is_read_back)) settle_read_sizes(x, shape, zero_copies);
  if (std::count(shape.begin(), shape.end(), -1) > 1) fail("the shape {} has more than one -1", bracketed(shape));
  if (const auto open = std::find(shape.begin(), shape.end(), -1); open != shape.end()) {
    *open = 1;
    *open = floor_divide(x.count(), product(shape));
  }
  return reshape(x, std::move(shape));
}

Value merge_axes(Value x, int64_t first, int64_t end) {
  const Size merged = product(sizes_between(x, first, end));
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), merged);
  return reshape(x, std::move(shape));
}

Value move_axis(Value x, int64_t from, int64_t to) {
  Integers permutation = axes_between(0, x.rank());
  permutation.erase(permutation.begin() + normalize_axis(from, x.rank()));
  permutation.insert(permutation.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, std::move(permutation));
}

Value split_axis(Value x, int64_t axis, const Shape& parts) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + normalize_axis(axis, x.rank())), parts.begin(), parts.end());
  return reshape(x, std::move(shape));
}

Value squeeze(Value x, const Integers& axes) {
  Shape shape = x.shape();
  int removed = 0;
  for (const int64_t axis : sorted_axes(axes, x.rank())) {
    x.graph().require(x.size(axis), Relation::Equal, 1, "an axis of size {} cannot be squeezed: it must be {}");
    shape.erase(shape.begin() + axis - removed++);
  }
  return reshape(x, std::move(shape));
}

Value squeeze_all(Value x) {
  Shape shape = x.shape();
  std::erase(shape, 1);
  for (const Size& size : shape) {
    if (!may_be_one(size)) continue;
    x.graph().require(1, Relation::AtMost, (size - 1) * (size - 1),
                      "a dynamic axis is 1, so squeezing it would change the rank. Name the axes to squeeze");
  }
  return reshape(x, std::move(shape));
}

Value unsqueeze(Value x, Integers axes) {
  Shape shape = x.shape();
  const int rank = x.rank() + static_cast<int>(axes.size());
  for (const int64_t axis : sorted_axes(std::move(axes), rank)) shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Value along_axis(Value vector, int64_t axis, int rank) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = vector.count();
  return reshape(vector, std::move(shape));
}

Value one_for_each(Value vector, Value x, int64_t axis, std::string_view role) {
  if (vector.rank() != 1) fail("the {} must be a vector, not {}", role, vector.type());
  x.graph().require(vector.size(0), Relation::Equal, x.size(normalize_axis(axis, x.rank())),
                    format("the {} has {{}} entries for {{}} channels", role));
  return along_axis(vector, axis, x.rank());
}

Value fitted_to(Value x, const Shape& shape) {
  if (x.rank() > std::ssize(shape)) fail("{} does not broadcast to {}", x.type(), bracketed(shape));
  x = with_rank(x, static_cast<int>(shape.size()));
  Shape fitted = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (fitted[axis] != 1) fitted[axis] = shape[axis];
  }
  return expand(x, std::move(fitted));
}

Value broadcast_with(Value x, const Shape& shape) {
  const Shape result = broadcast_shapes(x.shape(), shape);
  for (size_t back = 1; back <= shape.size(); ++back) {
    x.graph().require(shape.end()[-back], Relation::EqualOrOne, result.end()[-back],
                      "the sizes {} and {} do not broadcast");
  }
  return expand(x, result);
}

Value slice_clamped(Value x, int64_t axis, const Size& start, const Size& end, int64_t step) {
  if (step == 0) fail("a slice's step cannot be 0");
  step = std::clamp(step, -Size::kLargest, Size::kLargest);
  Graph& graph = x.graph();
  const Size& length = x.size(normalize_axis(axis, x.rank()));
  const Bound from = bound_at(graph, start, length);
  const Bound to = bound_at(graph, end, length);
  // An empty slice may start anywhere, so a start needs clamping on one side only.
  Size first = larger(graph, from.position, 0);
  if (step < 0) first = start == -1 ? from.position : smaller(graph, first, length - 1);
  // A start within the first step needs none: x[1::2] has floor(length / 2) elements, even of none.
  if (step > 0 && first.is_constant() && first.constant() < step) {
    return slice_axis(x, axis, first, ceil_divide(to.clamped - first, step), step);
  }
  const Size span = step > 0 ? to.clamped - from.clamped : first - larger(graph, to.position, -1);
  return slice_axis(x, axis, first, ceil_divide(larger(graph, span, 0), std::abs(step)), step);
}

Value flip(Value x, int64_t axis) {
  const Size& length = x.size(normalize_axis(axis, x.rank()));
  return slice_axis(x, axis, length - 1, length, -1);
}

Values split(Value x, int64_t axis, const Shape& lengths) {
  x.graph().require(std::accumulate(lengths.begin(), lengths.end(), Size(0)), Relation::Equal,
                    x.size(normalize_axis(axis, x.rank())), "the parts add up to {}, but the axis has {}");
  Values parts;
  Size start = 0;
  for (const Size& length : lengths) {
    parts.push_back(slice_axis(x, axis, start, length));
    start = start + length;
  }
  return parts;
}

Value tile(Value x, const Shape& repeats) { return repeat(x, repeats, true); }

Value repeat_elements(Value x, const Shape& repeats) { return repeat(x, repeats, false); }

Value depth_to_space(Value x, int64_t block, BlockOrder order) {
  check_blocks(x, block);
  const Size channels = floor_divide(x.size(1), Size(block) * block);
  const Value cells = order == BlockOrder::CellsFirst
                          ? transpose(split_axis(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
                          : transpose(split_axis(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(cells, {x.size(0), channels, x.size(2) * block, x.size(3) * block});
}

Value space_to_depth(Value x, int64_t block, BlockOrder order) {
  check_blocks(x, block);
  for (const int axis : {2, 3}) {
    x.graph().require(modulo(x.size(axis), block), Relation::Equal, 0, "whole blocks leave {} cells over, not {}");
  }
  const Value cells =
      reshape(x, {x.size(0), x.size(1), floor_divide(x.size(2), block), block, floor_divide(x.size(3), block), block});
  const Integers permutation =
      order == BlockOrder::CellsFirst ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
  return merge_axes(transpose(cells, permutation), 1, 4);
}

}  // namespace kiln
