#include "ops/indexing.h"

#include "base/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/bounds.h"
#include "ops/control.h"
#include "ops/reading.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

using Relation = Requirement::Relation;

Value times_size(Value x, const Size& factor) { return factor == 1 ? x : x * size_scalar(x.graph(), factor); }

/// The indices as i64 in [0, length). A gather wraps and checks them, before they are merged with other coordinates.
Value checked(Value indices, const Size& length) { return gather(iota(indices.graph(), length), indices, 0); }

/// For each index, the place in the flattened `x` of the element that it picks along the axis.
Value element_places(Value x, Value indices, int axis) {
  if (indices.rank() != x.rank()) fail("the indices {} must have the rank of {}", indices.type(), x.type());
  const Shape strides = dense_strides(x.shape());
  Value places = times_size(checked(indices, x.size(axis)), strides[axis]);
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    x.graph().require(indices.size(other), Relation::AtMost, x.size(other),
                      "the indices have the size {} where the data has only {}");
    if (indices.size(other) != 1) places = places + times_size(positions_along(indices, other), strides[other]);
  }
  return places;
}

struct Rows {
  Value table;   ///< The data, with the axes that are indexed merged into the first.
  Value places;  ///< One row of the table for each tuple of coordinates.
};

Rows rows_at(Value x, Value indices, int64_t batch_axes) {
  if (batch_axes < 0 || batch_axes >= indices.rank()) fail("{} cannot have {} batch axes", indices.type(), batch_axes);
  const int64_t depth = indices.size(-1).constant();
  if (depth == 0 && batch_axes == 0) {
    return {unsqueeze(x, {0}), expand(size_scalar(x.graph(), 0), sizes_between(indices, 0, indices.rank() - 1))};
  }
  if (depth < 1 || depth > x.rank() - batch_axes) fail("{} cannot index {}", indices.type(), x.type());
  const auto coordinate = [&](int64_t index) { return squeeze(slice_axis(indices, -1, index, 1), {-1}); };
  if (depth == 1 && batch_axes == 0) return {x, coordinate(0)};
  Value places;
  for (int64_t axis = 0; axis < batch_axes + depth; ++axis) {
    if (axis < batch_axes) {
      x.graph().require(indices.size(axis), Relation::Equal, x.size(axis), "the batch sizes {} and {} differ");
    }
    const Value position =
        axis < batch_axes ? positions_along(coordinate(0), axis) : checked(coordinate(axis - batch_axes), x.size(axis));
    places = places ? times_size(places, x.size(axis)) + position : position;
  }
  return {merge_axes(x, 0, batch_axes + depth), places};
}

void require_shape(Value updates, const Shape& shape) {
  if (updates.rank() != std::ssize(shape)) fail("the updates {} should be {}", updates.type(), bracketed(shape));
  for (int axis = 0; axis < updates.rank(); ++axis) {
    updates.graph().require(updates.size(axis), Relation::Equal, shape[axis],
                            "the updates have the size {} where {} is needed");
  }
}

/// The operands of a Scatter.
struct Scattering {
  Value table, rows, updates;

  Value combined(std::optional<Op> combine) const { return scatter(table, rows, updates, combine); }

  // Each term is divided before it is added, and the remainders of integers are added apart.
  Value averaged() const {
    const DType dtype = table.dtype();
    if (dtype == DType::Bool) fail("bools have no mean");
    const DType wide = is_float(dtype) ? DType::F64 : dtype == DType::U64 ? dtype : DType::I64;
    const auto ones = [&](Value x) { return expand(scalar(x.graph(), 1, wide), {x.size(0)}); };
    const Value counts = along_axis(scatter(ones(table), rows, ones(rows), Op::Add), 0, table.rank());
    const auto total = [&](Op part) {
      return scatter(binary(part, cast(table, wide), counts), rows,
                     binary(part, cast(updates, wide), gather(counts, rows, 0)), Op::Add);
    };
    if (is_float(dtype)) return cast(total(Op::Divide), dtype);
    const Value rest = total(Op::Remainder);
    return cast(total(Op::Divide) + (rest - floor_modulo(rest, counts)) / counts, dtype);
  }
};

Scattering by_elements(Value x, Value indices, Value updates, int64_t axis) {
  require_shape(updates, indices.shape());
  const Value places = element_places(x, indices, normalize_axis(axis, x.rank()));
  return {flattened(x), flattened(places), flattened(updates)};
}

Scattering by_coordinates(Value x, Value indices, Value updates) {
  const Rows rows = rows_at(x, indices, 0);
  Shape shape = rows.places.shape();
  shape.insert(shape.end(), rows.table.shape().begin() + 1, rows.table.shape().end());
  require_shape(updates, shape);
  return {rows.table, flattened(rows.places), merge_axes(updates, 0, rows.places.rank())};
}

/// Brings positions outside [0, length) inside.
Value fold_inside(Value positions, const Size& length, Border border) {
  const auto number = [&](const Size& size) { return size_scalar(positions.graph(), size); };
  if (border == Border::Edge) return clamp(positions, 0, number(length - 1));
  if (border == Border::Wrap) return binary(Op::Remainder, positions, number(length));  // A gather wraps the negative.
  if (border == Border::Symmetric) {
    const Value phase = binary(Op::Remainder, maximum(positions, -1 - positions), number(length * 2));
    return minimum(phase, number(length * 2 - 1) - phase);
  }
  const Value period = number(length * 2 - 2);
  const Value phase = binary(Op::Remainder, absolute(positions), period);
  return minimum(phase, period - phase);
}

Value running(Op combine, Value x, int axis, bool exclusive, bool reverse) {
  if (reverse) return flip(running(combine, flip(x, axis), axis, exclusive, false), axis);
  const Value inclusive = cumsum(x, axis, combine);
  if (!exclusive) return inclusive;
  Shape before(x.rank(), 0);
  before[axis] = 1;
  return slice_axis(pad(inclusive, before, Shape(x.rank(), 0), combine == Op::Add ? 0 : 1), axis, 0, x.size(axis));
}

}  // namespace

Value positions_along(Value x, int64_t axis) {
  return along_axis(iota(x.graph(), x.size(normalize_axis(axis, x.rank()))), axis, x.rank());
}

Value arange(Value start, Value limit, Value step) {
  Graph& graph = start.graph();
  if (known_scalar(step) == 0) fail("a range's step cannot be 0");
  const auto known = [](Value number) { return read_size(cast(number, DType::I64)); };
  Size length;
  if (is_float(start.dtype())) {
    length = known(unary(Op::Ceil, (limit - start) / step));
  } else if (!known_sizes(start) || !known_sizes(limit) || !known_sizes(step)) {
    const Value distance = cast(limit, DType::I64) - cast(start, DType::I64), stride = cast(step, DType::I64);
    const Value whole = distance / stride;
    const Value falls_short = less(0, (distance - whole * stride) * unary(Op::Sign, stride));
    length = known(known_scalar(step) == 1 ? distance : whole + cast(falls_short, DType::I64));
  } else {
    const int64_t sign = known(step).range().high < 0 ? -1 : 1;
    graph.require(1, Relation::AtMost, known(step) * sign, "a range's step must be {} or more, not {}");
    length = ceil_divide((known(limit) - known(start)) * sign, known(step) * sign);
  }
  Value result = cast(iota(graph, larger(graph, length, 0)), start.dtype());
  if (known_scalar(step) != 1) result = result * step;
  return known_scalar(start) == 0 ? result : result + start;
}

Value gather_elements(Value x, Value indices, int64_t axis) {
  const int along = normalize_axis(axis, x.rank());
  const Value places = element_places(x, indices, along);
  return gather(flattened(x), x.count() == x.size(along) ? indices : places, 0);
}

Value gather_nd(Value x, Value indices, int64_t batch_axes) {
  const Rows rows = rows_at(x, indices, batch_axes);
  return gather(rows.table, rows.places, 0);
}

Value scatter_elements(Value x, Value indices, Value updates, int64_t axis, std::optional<Op> combine) {
  return reshape(by_elements(x, indices, updates, axis).combined(combine), x.shape());
}

Value scatter_nd(Value x, Value indices, Value updates, std::optional<Op> combine) {
  return reshape(by_coordinates(x, indices, updates).combined(combine), x.shape());
}

Value scatter_elements_mean(Value x, Value indices, Value updates, int64_t axis) {
  return reshape(by_elements(x, indices, updates, axis).averaged(), x.shape());
}

Value scatter_nd_mean(Value x, Value indices, Value updates) {
  return reshape(by_coordinates(x, indices, updates).averaged(), x.shape());
}

Value nonzero_coordinates(Value x) {
  Graph& graph = x.graph();
  const Value places = with_rank(nonzero(flattened(cast(x, DType::Bool))), 2);
  if (x.rank() <= 1) return slice_axis(places, 0, 0, x.rank());
  const auto column = [&](const Shape& values) { return along_axis(sizes(graph, values), 0, 2); };
  return binary(Op::Remainder, places / column(dense_strides(x.shape())), column(x.shape()));
}

Value position_of_extreme(Op extreme, Value x, int64_t axis, bool last) {
  const Size& length = x.size(normalize_axis(axis, x.rank()));
  x.graph().require(1, Relation::AtMost, length, "the axis needs {} element or more, but has {}");
  Value found = equal(x, reduce(extreme, x, {axis}));
  if (is_float(x.dtype())) found = either(found, is_nan(x));
  const Value candidates = select(found, positions_along(x, axis), size_scalar(x.graph(), last ? 0 : length - 1));
  return reduce(last ? Op::Maximum : Op::Minimum, candidates, {axis});
}

Value one_hot(Value indices, const Size& depth, int64_t axis) {
  Graph& graph = indices.graph();
  const Value wanted = unsqueeze(cast(indices, DType::I64), {axis});
  return equal(select(less(wanted, 0), wanted + size_scalar(graph, depth), wanted),
               along_axis(iota(graph, depth), axis, wanted.rank()));
}

Value triangle(Value x, Value diagonal, bool upper) {
  const Value offset = positions_along(x, -1) - positions_along(x, -2);
  return select(upper ? less_equal(diagonal, offset) : less_equal(offset, diagonal), x, 0);
}

Value running_sum(Value x, int64_t axis, bool exclusive, bool reverse) {
  return running(Op::Add, x, normalize_axis(axis, x.rank()), exclusive, reverse);
}

Value running_product(Value x, int64_t axis, bool exclusive, bool reverse) {
  return running(Op::Multiply, x, normalize_axis(axis, x.rank()), exclusive, reverse);
}

// No one shift suits all prefixes, so each step doubles the stretch that an element covers.
Value running_log_sum_exp(Value x, int64_t axis) {
  Graph& graph = x.graph();
  const Size length = x.size(normalize_axis(axis, x.rank()));
  const auto doubled = [&](Value sums, Value stretch) {
    const Value earlier = iota(sums.graph(), length) - stretch;
    return select(along_axis(less(earlier, 0), axis, x.rank()), sums,
                  log_add_exp(sums, gather(sums, maximum(earlier, 0), axis)));
  };
  if (length.is_constant()) {
    for (int64_t stretch = 1; stretch < length.constant(); stretch *= 2) x = doubled(x, size_scalar(graph, stretch));
    return x;
  }
  const auto falls_short = [&](Value stretch) { return less(stretch, size_scalar(stretch.graph(), length)); };
  const auto step = [&](Graph&, Value number, const Values& carried) {
    const Value stretch = binary(Op::Power, 2, number);
    return Iteration{falls_short(stretch * 2), {doubled(carried[0], stretch)}};
  };
  return loop(graph, {}, falls_short(size_scalar(graph, 1)), {x}, step)[0];
}

Value reverse_sequences(Value x, Value lengths, int64_t batch_axis, int64_t time_axis) {
  const Value steps = positions_along(x, time_axis);
  const Value ends = one_for_each(cast(lengths, DType::I64), x, batch_axis, "list of lengths");
  return gather_elements(x, expand(select(less(steps, ends), ends - 1 - steps, steps), x.shape()), time_axis);
}

Value pad_from_within(Value x, const Shape& before, const Shape& after, Border border) {
  Graph& graph = x.graph();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size lead = larger(graph, before.at(axis), 0);
    const Size trail = larger(graph, after.at(axis), 0);
    const Size length = x.size(axis) + (before[axis] - lead) + (after[axis] - trail);
    x = slice_axis(x, axis, lead - before[axis], length);
    if (lead == 0 && trail == 0) continue;
    x = gather(x, fold_inside(iota(graph, lead + length + trail) - size_scalar(graph, lead), length, border), axis);
  }
  return x;
}

}  // namespace kiln
