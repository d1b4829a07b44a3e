// Sequences exist only while the model is imported: exporters use them for split, unbind and stack.
#include "import/onnx/operators.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

/// A position in [0, last]. A negative one counts from the end.
int64_t position_in(const Values& items, int64_t position, int64_t last) {
  const int64_t count = std::ssize(items);
  if (position < -count || position > last) fail("there is no position {} in a sequence of {}", position, count);
  return position < 0 ? position + count : position;
}

Value import_at(Call& call) {
  const Values items = call.sequence(0);
  return items[position_in(items, call.integer_input(1, "position"), std::ssize(items) - 1)];
}

Binding import_empty(Call& call) {
  call.ignore({"dtype"});
  return Sequence{};
}

Binding import_insert(Call& call) {
  Values items = call.sequence(0);
  const int64_t position = call.has_input(2) ? call.integer_input(2, "position") : std::ssize(items);
  items.insert(items.begin() + position_in(items, position, std::ssize(items)), call.input(1));
  return Sequence{std::move(items)};
}

Binding import_erase(Call& call) {
  Values items = call.sequence(0);
  const int64_t position = call.has_input(1) ? call.integer_input(1, "position") : -1;
  items.erase(items.begin() + position_in(items, position, std::ssize(items) - 1));
  return Sequence{std::move(items)};
}

Binding import_split(Call& call) {
  const Value x = call.input(0);
  const int axis = normalize_axis(call.integer("axis", 0), x.rank());
  const bool keeps_axis = call.flag("keepdims", true) || call.has_input(1);
  Shape lengths = call.has_input(1) ? call.sizes_input(1, "split") : Shape{1};
  if (!call.has_input(1) || call.input(1).rank() == 0) {
    const Size each = lengths.front();
    const Size count = ceil_divide(x.size(axis), each);
    if (!count.is_constant()) fail("the number of parts, {}, must be known when the engine is built", count);
    lengths.assign(count.constant(), each);
    if (count != 0) lengths.back() = x.size(axis) - each * (count - 1);
  }
  Values parts = split(x, axis, lengths);
  for (Value& part : parts) part = keeps_axis ? part : squeeze(part, {axis});
  return Sequence{std::move(parts)};
}

Value import_concat(Call& call) {
  Values parts = call.sequence(0);
  const int64_t axis = call.integer("axis");
  const bool stacks = call.flag("new_axis");
  for (Value& part : parts) part = stacks ? unsqueeze(part, {axis}) : part;
  return concat(std::move(parts), axis);
}

constexpr Operator kOperators[] = {
    {"ConcatFromSequence", import_concat},
    {"SequenceAt", import_at},
    {"SequenceConstruct", [](Call& call) { return Binding(Sequence{call.inputs()}); }},
    {"SequenceEmpty", import_empty},
    {"SequenceErase", import_erase},
    {"SequenceInsert", import_insert},
    {"SequenceLength", [](Call& call) { return size_scalar(call.graph(), std::ssize(call.sequence(0))); }},
    {"SplitToSequence", import_split},
};

}  // namespace

Operators sequence_operators() { return kOperators; }

}  // namespace kiln::onnx
