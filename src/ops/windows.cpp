#include "ops/windows.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// How many cells the window spans on an axis.
Size reach_of(const Window& window, const Integers& extent, int axis) {
  return (Size(extent.at(axis)) - 1) * window.dilations.at(axis) + 1;
}

Size share_before(const Size& padding, Surplus surplus) {
  return surplus == Surplus::After ? floor_divide(padding, 2) : ceil_divide(padding, 2);
}

/// For each position of a window along one axis, how many of its taps lie in [low, high) of the padded axis.
Value taps_inside(Value starts, int64_t taps, int64_t dilation, const Size& low, const Size& high) {
  const auto taps_below = [&](const Size& limit) {
    return minimum(maximum(size_scalar(starts.graph(), limit + dilation - 1) - starts, 0) / dilation, taps);
  };
  return taps_below(high) - taps_below(low);
}

}  // namespace

Value channels_last(Value x) {
  if (x.rank() < 3) fail("{} has no spatial axes", x.type());
  Integers permutation = axes_between(0, x.rank());
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return transpose(x, std::move(permutation));
}

Value channels_first(Value x) {
  if (x.rank() < 2) fail("{} has no channels", x.type());
  Integers permutation = axes_between(0, x.rank());
  std::rotate(permutation.begin() + 1, permutation.end() - 1, permutation.end());
  return transpose(x, std::move(permutation));
}

Value transposed_filter(Value filter, int64_t groups) {
  if (groups < 1 || modulo(filter.size(0), groups) != 0) {
    fail("{} input channels do not divide into {} groups", filter.size(0), groups);
  }
  return merge_axes(channels_last(split_axis(filter, 0, {groups, floor_divide(filter.size(0), groups)})), 0, 2);
}

Window same_padding(Window window, Value x, const Integers& extent, Surplus surplus) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Size& size = x.size(axis + 1);
    const int64_t stride = window.strides[axis];
    const Size reach = reach_of(window, extent, axis);
    Size padding = reach == 1 ? 0 : (ceil_divide(size, stride) - 1) * stride + reach - size;
    if (reach.constant() < stride) padding = max(padding, 0);
    window.before[axis] = share_before(padding, surplus);
    window.after[axis] = padding - window.before[axis];
  }
  return window;
}

Window crop_to(Window window, Value x, const Integers& extent, const Shape& result, Surplus surplus) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Size excess =
        (x.size(axis + 1) - 1) * window.strides[axis] + reach_of(window, extent, axis) - result.at(axis);
    window.before[axis] = share_before(max(excess - window.after[axis], 0), surplus);
    window.after[axis] = excess - window.before[axis];
  }
  return window;
}

Window keep_partial_windows(Window window, const Integers& extent) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    window.after[axis] = min(window.after[axis] + window.strides[axis] - 1, reach_of(window, extent, axis) - 1);
  }
  return window;
}

void require_room(Value x, const Integers& extent, const Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    x.graph().require(reach_of(window, extent, axis), Requirement::Relation::AtMost,
                      window.before[axis] + x.size(axis + 1) + window.after[axis],
                      "the window spans {} cells, but the padded input has {}. Feed a larger input");
  }
}

Value tap_positions(Graph& graph, const Window& window, int axis, const Size& positions, const Size& taps) {
  const Value starts = iota(graph, positions) * window.strides[axis] - size_scalar(graph, window.before[axis]);
  return unsqueeze(starts, {1}) + iota(graph, taps) * window.dilations[axis];
}

Value max_pool_cells(Value x, Value pooled, const Integers& extent, const Window& window) {
  Graph& graph = x.graph();
  // Each spatial axis becomes two, of positions and of taps. A tap is named by how many cells it lies past its window's
  // first, as a float, since floats are compared fastest.
  Value taps = x, firsts = size_scalar(graph, 0), offsets = firsts, penalties = scalar(graph, 0, DType::F32);
  Integers tap_axes;
  Size span = 0;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Value length = size_scalar(graph, x.size(axis + 1));
    const Value positions = tap_positions(graph, window, axis, pooled.size(axis + 1), extent[axis]);
    const Value spread = unsqueeze(positions, axes_between(2, 2 * (window.rank() - axis) + 1));
    taps = gather(taps, clamp(positions, 0, length - 1), 2 * axis + 1);
    firsts = firsts * length + along_axis(slice_axis(positions, 1, 0, 1), axis + 1, x.rank());
    offsets = offsets * length +
              along_axis(iota(graph, extent[axis]) * window.dilations[axis], 2 * axis + 2, 2 * x.rank() - 2);
    penalties = select(both(less_equal(0, spread), less(spread, length)), penalties, INFINITY);
    span = span * x.size(axis + 1) + reach_of(window, extent, axis) - 1;
    tap_axes.push_back(2 * axis + 2);
  }
  graph.require(span, Requirement::Relation::AtMost, 1 << 24,
                "a window spans {} cells, and may span {} to give indices");
  const Value is_greatest = either(equal(taps, unsqueeze(pooled, tap_axes)), is_nan(taps));
  const Value nearest =
      reduce(Op::Minimum, select(is_greatest, cast(offsets, DType::F32) + penalties, INFINITY), tap_axes);
  return firsts + cast(squeeze(nearest, tap_axes), DType::I64);
}

// A transposed convolution of each channel by itself, whose filter sends input channel t to tap t.
Value fold_patches(Value patches, const Shape& spatial, const Integers& extent, Window window) {
  if (patches.rank() != 3) fail("the patches must have rank 3, not {}", patches.type());
  const Size taps = product(to_shape(extent));
  Shape positions;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Size room = window.before[axis] + spatial.at(axis) + window.after[axis] - reach_of(window, extent, axis);
    positions.push_back(floor_divide(room, window.strides[axis]) + 1);
    window.after[axis] = window.after[axis] - modulo(room, window.strides[axis]);
  }
  const Shape images{patches.size(0), floor_divide(patches.size(1), taps)};
  const Value x = channels_last(split_axis(reshape(patches, {product(images), taps, patches.size(2)}), 2, positions));
  const Value tap = iota(x.graph(), taps);
  const Value filter = cast(equal(unsqueeze(split_axis(tap, 0, to_shape(extent)), {0, -1}), tap), x.dtype());
  return split_axis(squeeze(conv_transpose(x, filter, window), {-1}), 0, images);
}

Value average_pool(Value x, const Integers& extent, const Window& window, bool partial_windows, bool count_padding) {
  Graph& graph = x.graph();
  const Window padded = partial_windows ? keep_partial_windows(window, extent) : window;
  const Value sum = pool(Op::Add, x, extent, padded);
  Value count = scalar(graph, 1, x.dtype());
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Size low = count_padding ? 0 : window.before[axis];
    const Size counted_after = count_padding ? window.after[axis] : 0;
    const Size high = window.before[axis] + x.size(axis + 1) + counted_after;
    const Size furthest = (sum.size(axis + 1) - 1) * window.strides[axis] + reach_of(window, extent, axis);
    if (low == 0 && (padded.after[axis] == counted_after || max(furthest, high) == high)) {
      count = count * extent[axis];
    } else {
      const Value starts = iota(graph, sum.size(axis + 1)) * window.strides[axis];
      const Value taps = taps_inside(starts, extent[axis], window.dilations[axis], low, high);
      count = count * along_axis(cast(taps, x.dtype()), axis + 1, x.rank());
    }
  }
  return sum * (1 / count);
}

}  // namespace kiln
