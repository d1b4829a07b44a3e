#include "passes/fusion_order.h"

#include <algorithm>

#include "passes/fusion_reads.h"

namespace kiln {

RunOrder::RunOrder(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (node->op() == Op::NonZero) counters_[node->attributes().text("symbol")] = node->output();
  }
  std::vector<bool> seen(graph.next_id());
  std::vector<std::pair<const Node*, Values>> path;  // Each node with the predecessors left to visit, last first.
  const auto visit = [&](Value value) {
    const Node& node = value.producer();
    if (seen[node.id()] || node.op() == Op::Input || is_precomputed(value)) return;
    seen[node.id()] = true;
    const Values before = predecessors(node);
    path.emplace_back(&node, Values(before.rbegin(), before.rend()));
  };
  for (const Value output : graph.output_values()) {
    for (visit(output); !path.empty();) {
      if (auto& [node, left] = path.back(); left.empty()) {
        nodes_.push_back(node);
        path.pop_back();
      } else {
        const Value next = left.back();
        left.pop_back();
        visit(next);
      }
    }
  }
}

Values RunOrder::counters(const Node& node) const {
  if (counters_.empty()) return {};
  std::set<std::string> symbols;
  for (const auto& [name, attribute] : node.attributes().entries()) {
    if (const Shape* sizes = std::get_if<Shape>(&attribute)) {
      for (const Size& size : *sizes) size.collect_symbols(symbols);
    }
  }
  Values found;
  for (const std::string& symbol : symbols) {
    if (const auto counter = counters_.find(symbol); counter != counters_.end()) found.push_back(counter->second);
  }
  return found;
}

Values RunOrder::predecessors(const Node& node) const {
  Values values = counters(node);
  for (const bool repeated : {true, false}) {
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      if (repeats_operand(node, index) == repeated) values.push_back(node.input(index));
    }
  }
  return values;
}

}  // namespace kiln
