#include "import/onnx/binding.h"

#include "base/error.h"
#include "ops/control.h"

namespace kiln::onnx {
namespace {

/// The position among listed items, if it is known. The last that is allowed is `past` beyond their count.
std::optional<int64_t> index_in(const Sequence& sequence, Value position, int64_t past) {
  const int64_t count = std::ssize(sequence.items);
  const std::optional<Shape> known = position ? known_sizes(position) : Shape{count};
  if (sequence.stack || !known || !is_static(*known)) return std::nullopt;
  const int64_t index = known->front().constant();
  if (index < -count || index > count + past) {
    throw Vacant{format("there is no position {} in a sequence of {}", index, count)};
  }
  return index < 0 ? index + count : index;
}

void capture_all(Graph& graph, Value& value) { value = kiln::capture(graph, value); }

void capture_all(Graph& graph, Sequence& sequence) {
  for (Value& item : sequence.items) capture_all(graph, item);
  if (!sequence.stack) return;
  capture_all(graph, sequence.stack->rows);
  for (Value& lengths : sequence.stack->lengths) capture_all(graph, lengths);
}

void capture_all(Graph& graph, Optional& optional) {
  capture_all(graph, optional.is_present);
  std::visit([&](auto& element) { capture_all(graph, element); }, optional.element);
}

void capture_all(Graph& /*graph*/, Blocked& /*blocked*/) {}

}  // namespace

Stack Sequence::stacked() const {
  if (!stack && items.empty()) throw Vacant{"the sequence is empty"};
  return stack ? *stack : stack_of(items);
}

Value Sequence::at(Value position) const {
  const std::optional<int64_t> index = index_in(*this, position, -1);
  return index ? items[*index] : item_at(stacked(), position);
}

void Sequence::insert(Value item, Value position) {
  if (count() == 0) {
    *this = {{item}};
  } else if (const std::optional<int64_t> index = index_in(*this, position, 0)) {
    items.insert(items.begin() + *index, item);
  } else {
    *this = {{}, with_item(stacked(), item, position)};
  }
}

void Sequence::erase(Value position) {
  if (const std::optional<int64_t> index = index_in(*this, position, -1)) {
    items.erase(items.begin() + *index);
  } else {
    *this = {{}, without_item(stacked(), position)};
  }
}

Binding capture(Graph& graph, Binding binding) {
  std::visit([&](auto& held) { capture_all(graph, held); }, binding);
  return binding;
}

}  // namespace kiln::onnx
