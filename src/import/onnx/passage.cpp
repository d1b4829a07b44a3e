#include "import/onnx/passage.h"

#include <algorithm>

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

/// How a binding passes through a branch or a loop as tensors. It widens until it fits every binding that it meets.
class Form {
 public:
  /// Returns whether it had to change. Sizes that are local to `subgraph` stay out of it.
  bool widen(const Binding& binding, const Graph* subgraph);
  void flatten(Graph& graph, const Binding& binding, Values& tensors) const;
  /// Takes its tensors from the front.
  Binding restore(std::span<const Value>& tensors) const;

 private:
  enum class Kind { Unknown, Tensor, Listed, Stacked };

  void widen_sequence(const Sequence& sequence, const Graph* subgraph);
  void note_item(Type type, const Graph* subgraph);
  bool operator==(const Form&) const = default;

  Kind kind_ = Kind::Unknown;
  bool is_optional_ = false;
  std::vector<Type> types_;   ///< Of the tensor, the listed items or a stacked one. They shape what is absent.
  std::vector<bool> ragged_;  ///< For each axis of a stacked item, whether it has lengths.
};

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
    tensors.append_range(sequence->items);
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

/// The forms of the values that pass through one node. Building starts again when one of them has to widen.
class Passage {
 public:
  template <typename Build>
  static Bound settle(const Build& build) {
    for (Passage passage;;) {
      try {
        return build(passage);
      } catch (const Widened&) {
        continue;
      }
    }
  }

  /// `is_first` says that nothing has been built on the forms as they are.
  Values flatten(Graph& graph, const Bound& bindings, bool is_first, const Graph* subgraph) {
    if (is_first) forms_.resize(std::max(forms_.size(), bindings.size()));
    if (bindings.size() != forms_.size())
      fail("a subgraph gives {} values where {} are needed", bindings.size(), forms_.size());
    bool has_widened = false;
    for (size_t index = 0; index < forms_.size(); ++index)
      has_widened |= forms_[index].widen(bindings[index], subgraph);
    if (has_widened && !is_first) throw Widened();
    Values tensors;
    for (size_t index = 0; index < forms_.size(); ++index) forms_[index].flatten(graph, bindings[index], tensors);
    return tensors;
  }

  /// Tensors beyond those of the forms stand for themselves.
  Bound restore(std::span<const Value> tensors) const {
    Bound bindings;
    for (const Form& form : forms_) bindings.push_back(form.restore(tensors));
    bindings.append_range(tensors);
    return bindings;
  }

 private:
  struct Widened {};
  std::vector<Form> forms_;
};

}  // namespace

Bound branch_on(Value condition, const std::function<Bound(Graph&, bool holds)>& branch) {
  bool is_in_else = false;
  try {
    return Passage::settle([&](Passage& passage) {
      Values first;
      const auto then_branch = [&](Graph& graph) {
        is_in_else = false;
        return first = passage.flatten(graph, branch(graph, true), true, &graph);
      };
      const auto else_branch = [&](Graph& graph) {
        is_in_else = true;
        Values second = passage.flatten(graph, branch(graph, false), false, &graph);
        if (!std::ranges::equal(first, second, {}, &Value::rank, &Value::rank)) throw RanksDiffer{condition};
        return second;
      };
      return passage.restore(if_then_else(condition, then_branch, else_branch));
    });
  } catch (const Vacant&) {
    return branch(condition.graph(), is_in_else);
  }
}

Bound carry(Graph& graph, Value trips, Value proceed, const Bound& initial,
            const std::function<Step(Graph& body, Value number, const Bound& carried)>& step) {
  return Passage::settle([&](Passage& passage) {
    const auto body = [&](Graph& subgraph, Value number, const Values& carried) {
      const Step next = step(subgraph, number, passage.restore(carried));
      return Iteration{next.proceed, passage.flatten(subgraph, next.carried, false, &subgraph), next.rows};
    };
    return passage.restore(loop(graph, trips, proceed, passage.flatten(graph, initial, true, nullptr), body));
  });
}

}  // namespace kiln::onnx
