// Ops that only change how elements are arranged, with the rules that model formats share.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// first, first + 1, ..., end - 1
Integers axes_between(int64_t first, int64_t end);
/// The sizes of those axes.
Shape sizes_between(Value x, int64_t first, int64_t end);

/// One size may be -1, for whatever is left. With `zero_copies`, a 0 stands for the operand's size on that axis.
Value reshape_inferring(Value x, Shape shape, bool zero_copies);
/// Makes one axis of the axes [first, end).
Value merge_axes(Value x, int64_t first, int64_t end);
inline Value flattened(Value x) { return reshape(x, {x.count()}); }
/// Takes one axis out, and puts it in so that it has the number `to`.
Value move_axis(Value x, int64_t from, int64_t to);
/// Makes these axes of one.
Value split_axis(Value x, int64_t axis, const Shape& parts);
Value squeeze(Value x, const Integers& axes);
/// Removes the axes of constant size 1, and requires that no other is 1.
Value squeeze_all(Value x);
/// The axes are those of the result.
Value unsqueeze(Value x, Integers axes);
/// A vector, shaped to broadcast along one axis of a tensor of this rank.
Value along_axis(Value vector, int64_t axis, int rank);
/// The same, for a vector that must have one entry for each position on that axis of `x`. `role` names it in errors.
Value one_for_each(Value vector, Value x, int64_t axis, std::string_view role);
/// Requires that the operand broadcasts to the shape without enlarging it, and gives it that rank.
Value fitted_to(Value x, const Shape& shape);
/// Broadcasts both ways: an axis keeps its size where the shape has 1.
Value broadcast_with(Value x, const Shape& shape);

/// x[start:end:step] on one axis, as in Python: negative bounds count from the end, and all are clamped.
Value slice_clamped(Value x, int64_t axis, const Size& start, const Size& end, int64_t step);
Value flip(Value x, int64_t axis);
/// The lengths must add up to the axis.
Values split(Value x, int64_t axis, const Shape& lengths);
Value tile(Value x, const Shape& repeats);
/// Repeats each element in place.
Value repeat_elements(Value x, const Shape& repeats);

/// Where a block's cells lie among the channels.
enum class BlockOrder { CellsFirst, ChannelsFirst };
/// For [batch, channels, height, width].
Value depth_to_space(Value x, int64_t block, BlockOrder order);
Value space_to_depth(Value x, int64_t block, BlockOrder order);

}  // namespace kiln
