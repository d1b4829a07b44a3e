// Sequences and optionals. Exporters use them for split, unbind and stack, and for lists that a loop fills.
#include "import/onnx/operators.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

Binding import_empty(Call& call) {
  call.ignore({"dtype"});
  return Sequence{};
}

Binding import_insert(Call& call) {
  Sequence sequence = call.sequence(0);
  sequence.insert(call.input(1), call.has_input(2) ? call.scalar_input(2) : Value());
  return sequence;
}

Binding import_erase(Call& call) {
  Sequence sequence = call.sequence(0);
  sequence.erase(call.has_input(1) ? call.scalar_input(1) : size_scalar(call.graph(), -1));
  return sequence;
}

/// The parts' lengths, if their number is known when the engine is built.
std::optional<Shape> part_lengths(Value lengths, const Size& size) {
  constexpr int64_t kMostListed = 1024;
  if (!lengths.count().is_constant()) return std::nullopt;
  Shape given = sizes_in(lengths, "split");
  if (lengths.rank() > 0) return given;
  const Size& each = given.front();
  lengths.graph().require(1, Requirement::Relation::AtMost, each, "a part must have a length of {} or more, not {}");
  const Size count = ceil_divide(size, each);
  if (!count.is_constant() || count.constant() > kMostListed) return std::nullopt;
  Shape parts(count.constant(), each);
  if (count != 0) parts.back() = size - each * (count - 1);
  return parts;
}

Binding import_split_to_sequence(Call& call) {
  const Value x = call.input(0);
  const int axis = normalize_axis(call.integer("axis", 0), x.rank());
  const bool keeps_axis = call.flag("keepdims", true) || call.has_input(1);
  const Value lengths = call.has_input(1) ? call.input(1) : size_scalar(call.graph(), 1);
  if (const std::optional<Shape> listed = part_lengths(lengths, x.size(axis))) {
    Values parts = split(x, axis, *listed);
    for (Value& part : parts) part = keeps_axis ? part : squeeze(part, {axis});
    return Sequence{std::move(parts)};
  }
  return Sequence{{},
                  keeps_axis ? split_into_stack(x, axis, lengths) : Stack{move_axis(x, axis, 0), Values(x.rank() - 1)}};
}

Value import_concat_from_sequence(Call& call) {
  auto [parts, stack] = call.sequence(0);
  const int64_t axis = call.integer("axis");
  const bool is_new_axis = call.flag("new_axis");
  if (stack) return join_items(*stack, axis, is_new_axis);
  for (Value& part : parts) part = is_new_axis ? unsqueeze(part, {axis}) : part;
  return concat(std::move(parts), axis);
}

Binding import_optional(Call& call) {
  call.ignore({"type"});
  const Value is_present = scalar(call.graph(), call.has_input(0) ? 1 : 0, DType::Bool);
  if (!call.has_input(0)) return Optional{is_present};
  if (const auto* sequence = std::get_if<Sequence>(&call.binding(0))) return Optional{is_present, *sequence};
  return Optional{is_present, call.input(0)};
}

Value import_has_element(Call& call) {
  const auto* optional = call.has_input(0) ? std::get_if<Optional>(&call.binding(0)) : nullptr;
  return optional != nullptr ? optional->is_present : scalar(call.graph(), call.has_input(0) ? 1 : 0, DType::Bool);
}

Binding import_get_element(Call& call) {
  const auto* optional = std::get_if<Optional>(&call.binding(0));
  if (optional == nullptr) return call.binding(0);
  if (const auto* sequence = std::get_if<Sequence>(&optional->element)) return *sequence;
  const Value element = std::get<Value>(optional->element);
  if (!element) throw Vacant{"the optional has no element"};
  if (known_scalar(optional->is_present) == 1) return element;
  // An element that is absent shows as an index out of range.
  return gather(unsqueeze(element, {0}), 1 - cast(optional->is_present, DType::I64), 0);
}

constexpr Operator kSequenceOperators[] = {
    {"ConcatFromSequence", import_concat_from_sequence},
    {"Optional", import_optional},
    {"OptionalGetElement", import_get_element},
    {"OptionalHasElement", import_has_element},
    {"SequenceAt", [](Call& call) { return call.sequence(0).at(call.scalar_input(1)); }},
    {"SequenceConstruct", [](Call& call) { return Binding(Sequence{call.inputs()}); }},
    {"SequenceEmpty", import_empty},
    {"SequenceErase", import_erase},
    {"SequenceInsert", import_insert},
    {"SequenceLength", [](Call& call) { return size_scalar(call.graph(), call.sequence(0).count()); }},
    {"SplitToSequence", import_split_to_sequence},
};

}  // namespace

Operators sequence_operators() { return kSequenceOperators; }

}  // namespace kiln::onnx
