#include "base/error.h"
#include "ir/control.h"
#include "ops/control.h"
#include "ops/reading.h"
#include "ops/subgraphs.h"

namespace kiln {

Values if_then_else(Value condition, const Branch& then_branch, const Branch& else_branch) {
  Graph& graph = condition.graph();
  const Size taken = read_size(cast(condition, DType::Bool));
  if (taken.is_constant()) return (taken == 0 ? else_branch : then_branch)(graph);

  const Origin origin = graph.origin();
  const std::shared_ptr<Graph> first = open_subgraph(graph, 't'), second = open_subgraph(graph, 'e');
  const auto build = [](const Branch& branch, Graph& subgraph) {
    Values results = branch(subgraph);
    for (Value& result : results) result = capture(subgraph, result);
    return results;
  };
  const Values ones = build(then_branch, *first), others = build(else_branch, *second);
  if (ones.size() != others.size()) fail("one branch has {} results, and the other {}", ones.size(), others.size());
  if (ones.empty()) return {};

  std::vector<Type> types;
  Shape sets;
  std::map<std::pair<std::string, std::string>, Size> merged;  // Axes that agree in each branch share a symbol.
  for (size_t index = 0; index < ones.size(); ++index) {
    Type& type = types.emplace_back(ones[index].type());
    const Type& other = others[index].type();
    if (type.dtype != other.dtype || type.shape.size() != other.shape.size()) {
      fail("one branch gives {} and the other {}. They must agree in type and rank", type, other);
    }
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      Size& size = type.shape[axis];
      if (size == other.shape[axis]) continue;
      const auto [entry, is_new] = merged.try_emplace({to_string(size), to_string(other.shape[axis])});
      if (is_new) {
        entry->second = sets.emplace_back(scoped_symbol(graph, "if", format("{}_{}", graph.next_id(), sets.size())));
      }
      size = entry->second;
    }
  }

  Values operands;
  note_captures(*first, ones, operands);
  note_captures(*second, others, operands);
  const Subgraphs branches{close_subgraph(*first, {}, operands, ones), close_subgraph(*second, {}, operands, others)};
  Attributes attributes = control_attributes(types, std::move(sets));
  attributes.set("condition", Shape{taken});
  attributes.set("uses", outer_symbols(branches));
  graph.set_origin(origin);
  return graph.add(Op::If, std::move(operands), std::move(attributes), nullptr, branches).outputs();
}

}  // namespace kiln
