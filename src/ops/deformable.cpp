#include "ops/deformable.h"

#include "base/error.h"
#include "ops/grid_sample.h"
#include "ops/shapes.h"
#include "ops/windows.h"

namespace kiln {

Value deformable_conv(Value x, Value filter, Value offsets, Value mask, const Window& window, int64_t groups,
                      int64_t offset_groups) {
  Graph& graph = x.graph();
  if (offset_groups < 1) fail("there cannot be {} groups of offsets", offset_groups);
  const int axes = window.rank();
  const Shape shape = conv(x, filter, window, groups).shape(), points(shape.begin() + 1, shape.end() - 1);
  const Shape extent = sizes_between(filter, 1, axes + 1);
  const Size batch = x.size(0), taps = product(extent), channels = filter.size(-1) * groups;

  // Each group of offsets becomes an image of its own.
  const auto by_group = [&](Value operand, const Size& depth) {
    return merge_axes(move_axis(split_axis(operand, -1, {offset_groups, depth}), -2, 1), 0, 2);
  };
  const auto by_tap = [&](Value operand, int depth) {
    if (operand.rank() != x.rank()) fail("{} does not fit {}", operand.type(), x.type());
    for (int axis = 0; axis <= axes; ++axis) {
      graph.require(operand.size(axis), Requirement::Relation::Equal, shape[axis],
                    "the offsets or the mask have the size {} where the result has {}");
    }
    return reshape(by_group(operand, taps * depth), {batch * offset_groups, product(points), taps, depth});
  };
  Values coordinates;
  Shape grid = points;
  grid.append_range(extent);
  for (int axis = 0; axis < axes; ++axis) {
    Shape spread(2 * axes, 1);
    spread[axis] = points[axis];
    spread[axes + axis] = extent[axis];
    const Value cells = reshape(tap_positions(graph, window, axis, points[axis], extent[axis]), spread);
    coordinates.push_back(cast(reshape(expand(cells, grid), {product(points), taps, 1}), x.dtype()) +
                          slice_axis(by_tap(offsets, axes), -1, axis, 1));
  }
  Value patches = sample_linearly(by_group(x, floor_divide(channels, offset_groups)), coordinates);
  if (mask) patches = patches * by_tap(mask, 1);

  // What is left is a convolution of one tap, over channels in the order [group, tap, channel of the group].
  patches = move_axis(split_axis(patches, 0, {batch, offset_groups}), 1, 3);
  patches = move_axis(reshape(patches, {batch, product(points), taps, groups, filter.size(-1)}), 3, 2);
  const Value flat_filter = reshape(filter, {filter.size(0), 1, taps * filter.size(-1)});
  return reshape(conv(merge_axes(patches, 2, 5), flat_filter, {{1}, {1}, {0}, {0}}, groups), shape);
}

}  // namespace kiln
