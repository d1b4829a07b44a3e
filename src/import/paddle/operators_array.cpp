// Tensor arrays, which Python's lists become in loops. An array is held as one tensor with a row for each item, so its
// items must have one shape. Until it has one, it is an empty vector.
#include "import/paddle/operators.h"
#include "ops/reading.h"
#include "ops/sequences.h"
#include "ops/shapes.h"

namespace kiln::paddle {
namespace {

Value position_of(Call& call) { return call.number("I", DType::I64); }

Value import_write(Call& call) {
  const Value row = unsqueeze(call.operand(), {0}), position = position_of(call);
  Value rows = call.operand("Array");
  if (rows.size(0) == 0) rows = slice_axis(row, 0, 0, 0);
  const Size place = read_size(position), count = rows.size(0);
  if (place == count) return concat({rows, row}, 0);
  Shape growth(rows.rank(), 0);
  growth[0] = max(place + 1 - count, 0);
  return scatter(pad(rows, Shape(rows.rank(), 0), growth), with_rank(position, 1), row);
}

Value import_join(Call& call) {
  return join_items({call.operand(), Values(call.operand().rank() - 1)}, call.integer("axis", 0),
                    call.flag("use_stack"));
}

constexpr Operator kArrayOperators[] = {
    {"array_length lod_array_length", "X", [](Call& call) { return sizes(call.graph(), {call.operand().size(0)}); }},
    {"array_read read_from_array slice_array_dense", "X I",
     [](Call& call) { return gather(call.operand(), position_of(call), 0); }},
    {"array_to_tensor tensor_array_to_tensor", "X", import_join},
    {"array_write write_to_array", "Array X I", import_write},
    {"create_array", "", [](Call& call) { return iota(call.graph(), 0); }},
};

}  // namespace

Operators array_operators() { return kArrayOperators; }

}  // namespace kiln::paddle
