#include "import/tensorflow/lists.h"

#include <algorithm>

#include "import/tensorflow/call.h"
#include "ops/arithmetic.h"
#include "ops/reading.h"
#include "ops/shapes.h"

namespace kiln::tensorflow {
namespace {

using Relation = Requirement::Relation;

Size length_of(Value list) { return is_blank(list) ? max(read_size(list), 0) : list.size(0); }
Type item_of(Value rows) { return {rows.dtype(), sizes_between(rows, 1, rows.rank())}; }

/// Settles a blank list's items by the shape that an input declares, if that leaves nothing open.
Value with_declared_items(const Call& call, Value list, size_t shape_input) {
  if (!is_blank(list) || call.input(shape_input).rank() == 0) return list;
  const Shape item = sizes_in(call.input(shape_input), "shape of the items");
  const DType dtype = call.dtype("element_dtype");
  return std::ranges::contains(item, -1) ? list
                                         : with_items_of(list, {is_narrow_float(dtype) ? DType::F32 : dtype, item});
}

Value readable(const Call& call, size_t shape_input) {
  const Value list = with_declared_items(call, call.input(0), shape_input);
  if (is_blank(list)) fail("the list is read before the shape of its items is known");
  return list;
}

Value resized(Value list, const Size& length) {
  if (is_blank(list)) return size_scalar(list.graph(), length);
  Shape none(list.rank(), 0), after = none;
  const Size kept = min(length, list.size(0));
  after.front() = length - kept;
  return pad(slice_axis(list, 0, 0, kept), none, after);
}

/// `rows` must fit the list exactly.
Value stored(Value list, Value positions, Value rows) {
  list = with_items_of(list, item_of(rows));
  if (list.rank() != rows.rank()) fail("a list of {} cannot hold {}", item_of(list), item_of(rows));
  for (int axis = 1; axis < list.rank(); ++axis) {
    list.graph().require(list.size(axis), Relation::Equal, rows.size(axis),
                         "the items of a list have the sizes {} and {} on one axis");
  }
  Shape shape = list.shape();
  shape.front() = rows.size(0);
  rows = reshape(rows, shape);
  return list.size(0) == 1 && rows.size(0) == 1 && known_scalar(positions) == 0
             ? rows
             : scatter(list, cast(positions, DType::I64), rows);
}

Value import_from_tensor(const Call& call) {
  if (call.input(0).rank() == 0) fail("a scalar has no rows to make a list of");
  return call.input(0);
}

Value import_reserve(const Call& call) { return with_declared_items(call, call.scalar_input(1), 0); }
Value import_empty(const Call& call) { return with_declared_items(call, size_scalar(call.graph(), 0), 0); }
Value import_length(const Call& call) { return size_scalar(call.graph(), length_of(call.input(0)), DType::I32); }
Value import_list_resize(const Call& call) { return resized(call.input(0), max(read_size(call.input(1)), 0)); }
Value import_stack(const Call& call) { return readable(call, 1); }
Value import_list_gather(const Call& call) { return gather(readable(call, 2), call.input(1), 0); }

Value import_set_item(const Call& call) {
  Value list = call.input(0);
  if (call.flag("resize_if_index_out_of_bounds"))
    list = resized(list, max(length_of(list), read_size(call.input(1)) + 1));
  return stored(list, reshape(call.input(1), {1}), unsqueeze(call.input(2), {0}));
}

/// The list grows to hold the greatest position.
Value import_list_scatter(const Call& call) {
  const Value positions = call.input(2), list = call.input(0);
  const Size needed = read_size(reduce(Op::Maximum, pad(positions + 1, {1}, {0}), {0}));
  return stored(resized(list, max(length_of(list), needed)), positions, call.input(1));
}

Value import_push_back(const Call& call) {
  const Value row = unsqueeze(call.input(1), {0});
  return concat({with_items_of(call.input(0), item_of(row)), row}, 0);
}

Values import_pop_back(const Call& call) {
  const Value list = readable(call, 1);
  call.graph().require(1, Relation::AtMost, list.size(0), "a list needs {} item to give up, but has {}");
  const Values parts = split(list, 0, {list.size(0) - 1, 1});
  return {parts[0], squeeze(parts[1], {0})};
}

Values import_list_concat(const Call& call) {
  const Value list = readable(call, 1);
  if (list.rank() < 2) fail("scalars cannot be concatenated");
  return {merge_axes(list, 0, 2), expand(size_scalar(call.graph(), list.size(1)), {list.size(0)})};
}

constexpr Operator kListOperators[] = {
    {"EmptyTensorList", import_empty},
    {"TensorListConcatV2", import_list_concat},
    {"TensorListFromTensor", import_from_tensor},
    {"TensorListGather", import_list_gather},
    {"TensorListGetItem", import_list_gather},
    {"TensorListLength", import_length},
    {"TensorListPopBack", import_pop_back},
    {"TensorListPushBack", import_push_back},
    {"TensorListReserve", import_reserve},
    {"TensorListResize", import_list_resize},
    {"TensorListScatterIntoExistingList", import_list_scatter},
    {"TensorListSetItem", import_set_item},
    {"TensorListStack", import_stack},
};

}  // namespace

Value with_items_of(Value list, const Type& item) {
  if (!is_blank(list)) return list;
  Shape shape = item.shape;
  shape.insert(shape.begin(), length_of(list));
  return expand(scalar(list.graph(), 0, item.dtype), std::move(shape));
}

Operators list_operators() { return kListOperators; }

}  // namespace kiln::tensorflow
