#include "ops/subgraphs.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "ir/control.h"
#include "ops/control.h"

namespace kiln {
namespace {

/// The builder's symbols are a stem, a scope and a number. No model's symbol has such a stem.
bool is_in_scope(std::string_view symbol, const Graph& subgraph) {
  if (!symbol.starts_with('_') && !symbol.starts_with("nonzero_")) return false;
  return symbol.substr(std::min(symbol.find_first_of("0123456789"), symbol.size())).starts_with(subgraph.scope());
}

Values captured_inputs(const Graph& subgraph) {
  return {subgraph.inputs().end() - std::ssize(subgraph.captures()), subgraph.inputs().end()};
}

}  // namespace

std::shared_ptr<Graph> open_subgraph(Graph& outer, char letter) {
  int depth = 1;
  for (const Graph* around = &outer; around->outer() != nullptr; around = around->outer()) ++depth;
  if (depth > kDeepestSubgraph) fail("branches and loops nest more than {} deep", kDeepestSubgraph);
  auto subgraph = std::make_shared<Graph>(format("{}{}{}", outer.scope(), outer.next_id(), letter), &outer);
  subgraph->set_origin(outer.origin());
  return subgraph;
}

Size scoped_symbol(const Graph& graph, std::string_view stem, std::string_view suffix, Range range) {
  return Size::symbol(format("_{}{}{}", stem, graph.scope(), suffix), range);
}

bool is_local(const Graph& subgraph, const Size& size) {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  return std::ranges::any_of(symbols, [&](const std::string& symbol) { return is_in_scope(symbol, subgraph); });
}

Value capture(Graph& graph, Value x) {
  if (!x || &x.graph() == &graph) return x;
  if (x.is_constant()) {
    std::unordered_map<Value, Value> copies;
    return copy_values(graph, {x}, copies).front();
  }
  if (x.op() == Op::Sizes) return graph.add_copy(x.producer(), {}).output();
  if (graph.outer() == nullptr) fail("a value of a branch or a loop is read outside it");
  return graph.add_capture(capture(*graph.outer(), x));
}

Values copy_values(Graph& graph, const Values& roots, std::unordered_map<Value, Value>& copies) {
  const auto mapped = [&](Values values) {
    for (Value& value : values) value = copies.at(value);
    return values;
  };
  for (const Node* node : dependencies_of(roots)) {
    if (copies.contains(node->output())) continue;
    const Node& copy = graph.add_copy(*node, mapped(node->inputs()));
    for (const Value output : node->outputs()) copies[output] = copy.output(output.index());
  }
  return mapped(roots);
}

void note_captures(const Graph& subgraph, const Values& outputs, Values& operands) {
  const std::vector<Node*> needed = dependencies_of(outputs);
  const Values inputs = captured_inputs(subgraph);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Value outer = subgraph.captures()[index];
    if (std::ranges::contains(needed, &inputs[index].producer()) && !std::ranges::contains(operands, outer)) {
      operands.push_back(outer);
    }
  }
}

std::shared_ptr<const Graph> close_subgraph(const Graph& subgraph, const Values& leading, const Values& captured,
                                            const Values& outputs) {
  auto closed = std::make_shared<Graph>(subgraph.scope());
  for (const Requirement& requirement : subgraph.requirements()) closed->require(requirement);
  std::unordered_map<Value, Value> copies;
  for (const Value input : leading) copies[input] = closed->add_input({}, input.type());
  const Values inputs = captured_inputs(subgraph);
  for (const Value outer : captured) {
    const Value input = closed->add_input({}, outer.type());
    const auto position = std::ranges::find(subgraph.captures(), outer) - subgraph.captures().begin();
    if (position < std::ssize(inputs)) copies[inputs[position]] = input;
  }
  for (const Value output : copy_values(*closed, outputs, copies)) closed->add_output({}, output);
  return closed;
}

Shape outer_symbols(const Subgraphs& subgraphs) {
  Bindings outer;
  for (const auto& subgraph : subgraphs) {
    Bindings mentioned;
    collect_symbols(*subgraph, mentioned);
    std::erase_if(mentioned, [&](const auto& symbol) { return is_in_scope(symbol.first, *subgraph); });
    outer.merge(mentioned);
  }
  Shape symbols;
  for (const auto& [name, range] : outer) symbols.push_back(Size::symbol(name, range));
  return symbols;
}

}  // namespace kiln
