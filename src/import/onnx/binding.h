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

inline bool is_blocked(const Binding& binding) { return std::holds_alternative<Blocked>(binding); }

/// The binding, as seen from a subgraph.
Binding capture(Graph& graph, Binding binding);

}  // namespace kiln::onnx
