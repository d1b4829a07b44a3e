// Ops that compute with positions. Negative indices count from the end, and an index out of range is an error.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// 0, 1, 2... along one axis of `x`, shaped to broadcast against it.
Value positions_along(Value x, int64_t axis);
/// start, start + step, ... short of limit.
Value arange(Value start, Value limit, Value step);

/// result[i, j] = x[i, indices[i, j]], for axis 1.
Value gather_elements(Value x, Value indices, int64_t axis);
/// The last axis of `indices` holds coordinates in the axes of `x` that follow the batch axes, which the two share.
Value gather_nd(Value x, Value indices, int64_t batch_axes);
/// `x`, with `updates` at the places that the matching gather would read, or combined with what is there.
Value scatter_elements(Value x, Value indices, Value updates, int64_t axis, std::optional<Op> combine = {});
Value scatter_nd(Value x, Value indices, Value updates, std::optional<Op> combine = {});
/// The mean of each element and its updates. That of integers is rounded down, and no sum overflows.
Value scatter_elements_mean(Value x, Value indices, Value updates, int64_t axis);
Value scatter_nd_mean(Value x, Value indices, Value updates);

/// [rank, count]: the coordinates of the elements that are not zero.
Value nonzero_coordinates(Value x);
/// The first or last position of the Minimum or Maximum. The axis stays, with size 1.
Value position_of_extreme(Op extreme, Value x, int64_t axis, bool last);
/// True where the position on a new axis equals the index. An index out of range matches none.
Value one_hot(Value indices, const Size& depth, int64_t axis);
/// Zeroes what is below (for `upper`) or above the given diagonal of the last two axes.
Value triangle(Value x, Value diagonal, bool upper);
Value running_sum(Value x, int64_t axis, bool exclusive, bool reverse);
Value running_product(Value x, int64_t axis, bool exclusive, bool reverse);
Value running_log_sum_exp(Value x, int64_t axis);
/// Reverses the first `lengths[b]` steps of each sequence b, and leaves the rest.
Value reverse_sequences(Value x, Value lengths, int64_t batch_axis, int64_t time_axis);

/// Symmetric repeats the cell at the edge, and Reflect does not.
enum class Border { Edge, Reflect, Symmetric, Wrap };
/// Pads with elements of `x` itself. Negative amounts crop first.
Value pad_from_within(Value x, const Shape& before, const Shape& after, Border border);

}  // namespace kiln
