#include "passes/fusion_order.h"

#include <algorithm>

#include "passes/fusion_reads.h"

namespace kiln {
namespace {

/// For each node, by id: the longest path to it, in nodes.
std::vector<int> depths_of(const Graph& graph) {
  std::vector<int> depths(graph.next_id());
  for (const Node* node : graph.nodes()) {
    for (const Value x : node->inputs())
      depths[node->id()] = std::max(depths[node->id()], depths[x.producer().id()] + 1);
  }
  return depths;
}

/// Of the terms of a sum, the shortcut comes first. The sum then joins the longer branch, and the two can overlap.
Values predecessors(const Node& node, const std::vector<int>& depths) {
  Values values = node.graph().counters(node);
  for (const bool repeated : {true, false}) {
    const auto first = std::ssize(values);
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      if (repeats_operand(node, index) == repeated) values.push_back(node.input(index));
    }
    if (node.op() != Op::Add) continue;
    std::ranges::stable_sort(std::span(values).subspan(first), {}, [&](Value x) { return depths[x.producer().id()]; });
  }
  return values;
}

}  // namespace

std::vector<const Node*> run_order(const Graph& graph) {
  const std::vector<int> depths = depths_of(graph);
  std::vector<const Node*> order;
  std::vector<bool> seen(graph.next_id());
  std::vector<std::pair<const Node*, Values>> path;  // Each node with the predecessors left to visit, last first.
  const auto visit = [&](Value value) {
    const Node& node = value.producer();
    if (seen[node.id()] || node.op() == Op::Input || is_precomputed(value)) return;
    seen[node.id()] = true;
    const Values before = predecessors(node, depths);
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
