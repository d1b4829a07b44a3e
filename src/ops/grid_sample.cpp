#include "ops/grid_sample.h"

#include "base/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// For every point, one cell that it reads and that cell's share.
struct Tap {
  Value cell;
  Value weight;
};

/// Leaves coordinates alone if there are zeros outside.
Value bring_inside(Value coordinate, Value last, Outside outside, bool align_corners) {
  if (outside == Outside::Zeros) return coordinate;
  if (outside == Outside::Reflection) {
    const double margin = align_corners ? 0 : 0.5;
    const Value period = maximum((last + 2 * margin) * 2, 1);
    const Value phase = binary(Op::Remainder, absolute(coordinate + margin), period);
    coordinate = minimum(phase, period - phase) - margin;
  }
  return clamp(coordinate, 0, last);
}

std::vector<Tap> taps_along_axis(Value coordinate, const Size& length, Interpolation interpolation, Outside outside,
                                 bool align_corners) {
  const Value last = size_scalar(coordinate.graph(), length - 1, coordinate.dtype());
  const bool is_cubic = interpolation == Interpolation::Cubic;
  const bool is_nearest = interpolation == Interpolation::Nearest;
  if (!is_cubic) coordinate = bring_inside(coordinate, last, outside, align_corners);
  const Value base = unary(is_nearest ? Op::Round : Op::Floor, coordinate);
  std::vector<Tap> taps;
  for (const int64_t offset : is_cubic ? axes_between(-1, 3) : axes_between(0, is_nearest ? 1 : 2)) {
    const Value cell = is_cubic ? bring_inside(base + offset, last, outside, align_corners) : base + offset;
    const Value is_inside = both(less_equal(0, cell), less_equal(cell, last));
    const Value weight = is_nearest ? scalar(base.graph(), 1, base.dtype())
                                    : interpolation_weight(coordinate - base - offset, interpolation, -0.75);
    taps.push_back({cast(select(is_inside, cell, 0), DType::I64), select(is_inside, weight, 0)});
  }
  return taps;
}

Value sample(Value x, const Values& coordinates, Interpolation interpolation, Outside outside, bool align_corners) {
  Graph& graph = x.graph();
  const int axes = x.rank() - 2;
  // The cells are rows of the flattened image.
  std::vector<Tap> corners{{positions_along(coordinates[0], 0), scalar(graph, 1, coordinates[0].dtype())}};
  for (int axis = 1; axis <= axes; ++axis) {
    const Value length = size_scalar(graph, x.size(axis));
    const Value coordinate = coordinates.at(axis - 1);
    std::vector<Tap> extended;
    for (const Tap& tap : taps_along_axis(coordinate, x.size(axis), interpolation, outside, align_corners)) {
      for (const Tap& corner : corners)
        extended.push_back({corner.cell * length + tap.cell, corner.weight * tap.weight});
    }
    corners = std::move(extended);
  }
  Value sum;
  for (const Tap& corner : corners) {
    const Value term =
        gather(merge_axes(x, 0, axes + 1), squeeze(corner.cell, {-1}), 0) * cast(corner.weight, x.dtype());
    sum = sum ? sum + term : term;
  }
  return sum;
}

}  // namespace

Value sample_linearly(Value x, const Values& coordinates) {
  return sample(x, coordinates, Interpolation::Linear, Outside::Zeros, false);
}

Value grid_sample(Value x, Value grid, Interpolation interpolation, Outside outside, bool align_corners) {
  Graph& graph = x.graph();
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > 3 || grid.rank() != x.rank()) fail("the grid {} does not fit {}", grid.type(), x.type());
  if (!is_float(x.dtype())) {
    return cast(grid_sample(cast(x, DType::F64), grid, interpolation, outside, align_corners), x.dtype());
  }
  graph.require(grid.size(0), Requirement::Relation::Equal, x.size(0), "the batch sizes {} and {} differ");
  graph.require(grid.size(-1), Requirement::Relation::Equal, axes, "the points have {} coordinates for {} axes");
  Values coordinates;
  for (int axis = 1; axis <= axes; ++axis) {
    const Value shifted = slice_axis(grid, -1, axes - axis, 1) + 1;
    const Value length = size_scalar(graph, x.size(axis), grid.dtype());
    coordinates.push_back(align_corners ? shifted * 0.5 * (length - 1) : (shifted * length - 1) * 0.5);
  }
  return sample(x, coordinates, interpolation, outside, align_corners);
}

Value affine_grid(Value matrices, const Shape& spatial, bool align_corners) {
  Graph& graph = matrices.graph();
  const int axes = static_cast<int>(spatial.size());
  if (matrices.rank() != 3) fail("the matrices must have rank 3, not {}", matrices.type());
  const Values columns = split(unsqueeze(matrices, axes_between(1, axes + 1)), -1, Shape(axes + 1, 1));
  Value grid = squeeze(columns.back(), {-1});
  for (int axis = 0; axis < axes; ++axis) {
    const Value cells = cast(iota(graph, spatial[axis]), matrices.dtype());
    const Value length = size_scalar(graph, spatial[axis], matrices.dtype());
    const Value steps = (align_corners ? cells * 2 / maximum(length - 1, 1) : (cells * 2 + 1) / length) - 1;
    grid = grid + squeeze(columns[axes - 1 - axis], {-1}) * along_axis(steps, axis + 1, axes + 2);
  }
  return grid;
}

}  // namespace kiln
