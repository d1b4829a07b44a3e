#include "passes/fusion_order.h"

#include "passes/fusion_reads.h"

namespace kiln {
namespace {

Values predecessors(const Node& node) {
  Values values = node.graph().counters(node);
  for (const bool repeated : {true, false}) {
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      if (repeats_operand(node, index) == repeated) values.push_back(node.input(index));
    }
  }
  return values;
}

}  // namespace

std::vector<const Node*> run_order(const Graph& graph) {
  std::vector<const Node*> order;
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
        order.push_back(node);
        path.pop_back();
      } else {
        const Value next = left.back();
        left.pop_back();
        visit(next);
      }
    }
  }
  return order;
}

}  // namespace kiln
