// What a name in a model can stand for. Sequences and optionals exist only while it is imported: in the graph they are
// tensors.
#pragma once

#include <variant>

#include "ops/sequences.h"

namespace kiln::onnx {

/// Its items are listed for as long as their number is known when the engine is built, and stacked after that.
struct Sequence {
  Values items;
  std::optional<Stack> stack;

  /// Throws Vacant if it is empty, since its items then have no rank.
  Stack stacked() const;
  Size count() const { return stack ? stack->count() : std::ssize(items); }
  Value at(Value position) const;
  /// A null position is the end.
  void insert(Value item, Value position = {});
  void erase(Value position);
};

/// Thrown for asking an empty sequence or optional for what it lacks. In a branch, it means that the branch is not
/// taken, or not until a loop around it has filled them.
struct Vacant {
  std::string reason;
};

struct Optional {
  Value is_present;                       ///< A bool scalar.
  std::variant<Value, Sequence> element;  ///< A null Value if it is never present.
};

/// The result of a node that could not be imported.
struct Blocked {};

/// A null Value is an optional input that was left out.
using Binding = std::variant<Value, Sequence, Optional, Blocked>;
using Bound = std::vector<Binding>;

/// The binding, as seen from a subgraph.
Binding capture(Graph& graph, Binding binding);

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

}  // namespace kiln::onnx
