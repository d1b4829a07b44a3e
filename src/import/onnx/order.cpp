#include "import/onnx/order.h"

#include <unordered_map>

namespace kiln::onnx {

void collect_reads(const NodeProto& node, Names& reads) {
  reads.append_range(node.inputs);
  for (const GraphProto* subgraph : subgraphs_of(node)) {
    for (const NodeProto& inner : subgraph->nodes) collect_reads(inner, reads);
    for (const ValueInfoProto& output : subgraph->outputs) reads.push_back(output.name);
  }
}

Needed find_needed(std::span<const NodeProto> nodes, const Names& outputs) {
  std::unordered_map<std::string_view, const NodeProto*> producers;
  for (const NodeProto& node : nodes) {
    for (const std::string_view name : node.outputs) producers[name] = &node;
  }
  struct Visit {
    const NodeProto* node;
    Names reads;
    size_t next = 0;
  };
  Needed needed;
  std::unordered_set<const NodeProto*> seen;
  for (std::vector<Visit> path{{nullptr, outputs}}; !path.empty();) {
    Visit& visit = path.back();
    if (visit.next == visit.reads.size()) {
      if (visit.node != nullptr) needed.nodes.push_back(visit.node);
      path.pop_back();
      continue;
    }
    const std::string_view name = visit.reads[visit.next++];
    if (name.empty()) continue;
    needed.names.insert(name);
    const auto producer = producers.find(name);
    if (producer == producers.end() || !seen.insert(producer->second).second) continue;
    collect_reads(*producer->second, path.emplace_back(Visit{producer->second}).reads);
  }
  return needed;
}

std::vector<const GraphProto*> subgraphs_of(const NodeProto& node) {
  std::vector<const GraphProto*> subgraphs;
  for (const AttributeProto& attribute : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.contents)) {
      subgraphs.push_back(graph->get());
    }
  }
  return subgraphs;
}

Names names_of(std::span<const ValueInfoProto> values) {
  Names names;
  for (const ValueInfoProto& value : values) names.push_back(value.name);
  return names;
}

}  // namespace kiln::onnx
