#include "import/onnx/binding.h"

#include "base/error.h"
#include "ops/control.h"

namespace kiln::onnx {
namespace {

using Element = std::variant<Value, Sequence>;

Element element_of(const Binding& binding) {
  if (const auto* optional = std::get_if<Optional>(&binding)) return optional->element;
  if (const auto* sequence = std::get_if<Sequence>(&binding)) return *sequence;
  return std::get<Value>(binding);
}

bool is_absent(const Element& element) { return std::holds_alternative<Value>(element) && !std::get<Value>(element); }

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

bool Form::widen(const Binding& binding, const Graph* subgraph) {
  const Form before = *this;
  is_optional_ |= std::holds_alternative<Optional>(binding);
  const Element element = element_of(binding);
  if (is_absent(element)) return *this != before;
  const Value* tensor = std::get_if<Value>(&element);
  if (kind_ != Kind::Unknown && (kind_ == Kind::Tensor) != (tensor != nullptr)) {
    fail("a value is a tensor on one path and a sequence on another");
  }
  if (tensor == nullptr) {
    widen_sequence(std::get<Sequence>(element), subgraph);
  } else if (kind_ == Kind::Unknown) {
    kind_ = Kind::Tensor;
    note_item(tensor->type(), subgraph);
  }
  return *this != before;
}

void Form::note_item(Type type, const Graph* subgraph) {
  for (Size& size : type.shape) {
    if (subgraph != nullptr && is_local(*subgraph, size)) size = 0;
  }
  types_.push_back(std::move(type));
}

void Form::widen_sequence(const Sequence& sequence, const Graph* subgraph) {
  const bool is_empty = !sequence.stack && sequence.items.empty();
  if (kind_ == Kind::Unknown && !sequence.stack) {
    kind_ = Kind::Listed;
    for (const Value item : sequence.items) note_item(item.type(), subgraph);
  }
  if (kind_ == Kind::Listed && !sequence.stack && sequence.items.size() == types_.size()) return;
  if (kind_ != Kind::Stacked && !types_.empty()) {
    kind_ = Kind::Stacked;
    types_.resize(1);
    ragged_.assign(types_[0].shape.size(), false);
  }
  if (is_empty) return;
  const auto [rows, lengths] = sequence.stacked();
  if (kind_ != Kind::Stacked) {
    kind_ = Kind::Stacked;
    note_item({rows.dtype(), {rows.shape().begin() + 1, rows.shape().end()}}, subgraph);
    ragged_.assign(lengths.size(), false);
  }
  if (lengths.size() != ragged_.size())
    fail("a sequence's items have rank {}, and then {}", ragged_.size(), lengths.size());
  for (size_t axis = 0; axis < lengths.size(); ++axis) ragged_[axis] = ragged_[axis] || lengths[axis];
}

void Form::flatten(Graph& graph, const Binding& binding, Values& tensors) const {
  if (is_optional_) {
    const auto* optional = std::get_if<Optional>(&binding);
    tensors.push_back(optional != nullptr ? optional->is_present : scalar(graph, 1, DType::Bool));
  }
  const Element element = element_of(binding);
  const Sequence* sequence = std::get_if<Sequence>(&element);
  if (kind_ == Kind::Stacked) {
    const bool has_items = sequence != nullptr && (sequence->stack || !sequence->items.empty());
    const Stack stack = has_items ? sequence->stacked() : empty_stack(graph, types_[0]);
    tensors.push_back(stack.rows);
    for (int axis = 0; axis < std::ssize(ragged_); ++axis) {
      if (ragged_[axis]) tensors.push_back(lengths_on(stack, axis));
    }
  } else if (is_absent(element)) {
    for (const Type& type : types_) tensors.push_back(expand(scalar(graph, 0, type.dtype), type.shape));
  } else if (sequence != nullptr) {
    tensors.insert(tensors.end(), sequence->items.begin(), sequence->items.end());
  } else {
    tensors.push_back(std::get<Value>(element));
  }
}

Binding Form::restore(std::span<const Value>& tensors) const {
  const auto take = [&] { return std::exchange(tensors, tensors.subspan(1)).front(); };
  const Value is_present = is_optional_ ? take() : Value();
  if (kind_ == Kind::Unknown || kind_ == Kind::Tensor) {
    const Value tensor = kind_ == Kind::Tensor ? take() : Value();
    return is_optional_ ? Binding(Optional{is_present, tensor}) : tensor;
  }
  Sequence sequence;
  while (kind_ == Kind::Listed && sequence.items.size() < types_.size()) sequence.items.push_back(take());
  if (kind_ == Kind::Stacked) {
    sequence.stack = {take()};
    for (const bool is_ragged : ragged_) sequence.stack->lengths.push_back(is_ragged ? take() : Value());
  }
  return is_optional_ ? Binding(Optional{is_present, sequence}) : sequence;
}

}  // namespace kiln::onnx
