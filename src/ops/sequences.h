// Lists of tensors whose length, or the position that is asked for, is known only as the engine runs. Positions are
// scalars that count from the end if negative, and one out of range is an error.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// Tensors of one type and rank, as the rows of one.
struct Stack {
  Value rows;  ///< [count, ...]. Each item fills the start of each axis of its row.
  /// For each axis of the items, their sizes as i64 [count]. Null where every item fills the axis.
  Values lengths;

  const Size& count() const { return rows.size(0); }
};

Stack empty_stack(Graph& graph, const Type& item);
/// There is at least one item.
Stack stack_of(const Values& items);
/// The items' sizes on one axis, whether or not the stack lists them.
Value lengths_on(const Stack& stack, int axis);

Value item_at(const Stack& stack, Value position);
/// A null position is the end.
Stack with_item(const Stack& stack, Value item, Value position = {});
Stack without_item(const Stack& stack, Value position);

/// Cuts `x` along an axis into parts of these lengths: a list, or one for all parts but perhaps the last.
Stack split_into_stack(Value x, int64_t axis, Value lengths);
/// Joins the items along one of their axes, or along a new one.
Value join_items(const Stack& stack, int64_t axis, bool is_new_axis);

}  // namespace kiln
