#include "ops/sequences.h"

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/bounds.h"
#include "ops/indexing.h"
#include "ops/reading.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

using Relation = Requirement::Relation;

int item_rank(const Stack& stack) { return stack.rows.rank() - 1; }

Stack concatenated(const Stack& a, const Stack& b) {
  if (a.rows.dtype() != b.rows.dtype() || item_rank(a) != item_rank(b)) {
    fail(
        "a sequence that changes as the engine runs must hold one type and rank, but has {} of rank {} and {} of "
        "rank {}",
        a.rows.dtype(), item_rank(a), b.rows.dtype(), item_rank(b));
  }
  if (a.count() == 0) return b;
  Stack joined{{}, Values(item_rank(a))};
  Shape none(a.rows.rank(), 0), after_a = none, after_b = none;
  for (int axis = 0; axis < item_rank(a); ++axis) {
    const Size &size_a = a.rows.size(axis + 1), &size_b = b.rows.size(axis + 1);
    if (size_a == size_b && !a.lengths[axis] && !b.lengths[axis]) continue;
    joined.lengths[axis] = concat({lengths_on(a, axis), lengths_on(b, axis)}, 0);
    const Size widest = larger(a.rows.graph(), size_a, size_b);
    after_a[axis + 1] = widest - size_a;
    after_b[axis + 1] = widest - size_b;
  }
  joined.rows = concat({pad(a.rows, none, after_a), pad(b.rows, none, after_b)}, 0);
  return joined;
}

Stack picked(Stack stack, Value positions) {
  stack.rows = gather(stack.rows, positions, 0);
  for (Value& lengths : stack.lengths) lengths = lengths ? gather(lengths, positions, 0) : lengths;
  return stack;
}

/// One in [-count, last], counted from the start.
Value checked_position(Value position, const Size& count, const Size& last) {
  Graph& graph = position.graph();
  position = reshape(cast(position, DType::I64), {});
  const Value from_start = select(less(position, 0), position + size_scalar(graph, count), position);
  return gather(iota(graph, last + 1), select(less(from_start, 0), size_scalar(graph, last + 1), from_start), 0);
}

}  // namespace

Stack empty_stack(Graph& graph, const Type& item) {
  Shape shape = item.shape;
  shape.insert(shape.begin(), 0);
  return {expand(scalar(graph, 0, item.dtype), shape), Values(item.shape.size())};
}

Stack stack_of(const Values& items) {
  if (items.size() == 1) return {unsqueeze(items[0], {0}), Values(items[0].rank())};
  const auto middle = items.begin() + std::ssize(items) / 2;
  return concatenated(stack_of({items.begin(), middle}), stack_of({middle, items.end()}));
}

Value lengths_on(const Stack& stack, int axis) {
  if (stack.lengths[axis]) return stack.lengths[axis];
  return expand(size_scalar(stack.rows.graph(), stack.rows.size(axis + 1)), {stack.count()});
}

Value item_at(const Stack& stack, Value position) {
  const auto [row, lengths] = picked(stack, reshape(position, {}));
  Shape shape = row.shape();
  for (int axis = 0; axis < row.rank(); ++axis) {
    if (lengths[axis]) shape[axis] = max(read_size(lengths[axis]), 0);
  }
  return slice(row, Shape(row.rank(), 0), Integers(row.rank(), 1), shape);
}

Stack with_item(const Stack& stack, Value item, Value position) {
  Stack appended = concatenated(stack, stack_of({item}));
  if (!position) return appended;
  const Value place = checked_position(position, stack.count(), stack.count());
  const Value each = iota(item.graph(), appended.count());
  return picked(appended, select(equal(each, place), -1, each - cast(less(place, each), DType::I64)));
}

Stack without_item(const Stack& stack, Value position) {
  Graph& graph = stack.rows.graph();
  graph.require(1, Relation::AtMost, stack.count(), "a sequence needs {} item to erase, but has {}");
  const Value place = checked_position(position, stack.count(), stack.count() - 1);
  const Value each = iota(graph, stack.count() - 1);
  return picked(stack, each + cast(less_equal(place, each), DType::I64));
}

Stack split_into_stack(Value x, int64_t axis, Value lengths) {
  Graph& graph = x.graph();
  const int along = normalize_axis(axis, x.rank());
  const Size& size = x.size(along);
  Stack stack{{}, Values(x.rank())};
  lengths = cast(lengths, DType::I64);
  Size widest = read_size(lengths.rank() == 0 ? lengths : reduce(Op::Maximum, lengths, {0}));
  if (lengths.rank() == 0) {
    graph.require(1, Relation::AtMost, widest, "a part must have a length of {} or more, not {}");
    if (divide_exactly(size, widest)) {
      return {move_axis(split_axis(x, along, {floor_divide(size, widest), widest}), along, 0), stack.lengths};
    }
    const Value starts = iota(graph, ceil_divide(size, max(widest, 1))) * lengths;
    lengths = minimum(size_scalar(graph, size) - starts, lengths);
  }
  // Past a part's length, any element will do.
  const Value within = unsqueeze(iota(graph, max(widest, 0)), {0});
  const Value starts = unsqueeze(running_sum(lengths, 0, true, false), {1});
  stack.rows = move_axis(gather(x, select(less(within, unsqueeze(lengths, {1})), starts + within, 0), along), along, 0);
  stack.lengths[along] = lengths;
  return stack;
}

Value join_items(const Stack& stack, int64_t axis, bool is_new_axis) {
  Graph& graph = stack.rows.graph();
  const int along = normalize_axis(axis, item_rank(stack) + (is_new_axis ? 1 : 0));
  Value rows = stack.rows;
  for (int other = 0; other < item_rank(stack); ++other) {
    const Value lengths = stack.lengths[other];
    if (!lengths || (other == along && !is_new_axis)) continue;
    const Size least = read_size(reduce(Op::Minimum, lengths, {0})),
               most = read_size(reduce(Op::Maximum, lengths, {0}));
    graph.require(least, Relation::Equal, most, "the items have the sizes {} and {} on an axis that must match");
    // The two are equal. Naming both makes both be read.
    rows = slice_axis(rows, other + 1, 0, max(min(least, most), 0));
  }
  rows = move_axis(rows, 0, along);
  if (is_new_axis) return rows;
  const Value merged = merge_axes(rows, along, along + 2);
  if (!stack.lengths[along]) return merged;
  const Value is_filled = less(unsqueeze(iota(graph, rows.size(along + 1)), {0}), unsqueeze(stack.lengths[along], {1}));
  return gather(merged, nonzero(merge_axes(is_filled, 0, 2)), along);
}

}  // namespace kiln
