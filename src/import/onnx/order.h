#pragma once

#include <span>
#include <unordered_set>

#include "import/onnx/proto.h"

namespace kiln::onnx {

/// The part of a graph that its outputs depend on.
struct Needed {
  /// Each comes after the nodes that it reads, even if the file has them in another order. A cycle is cut anywhere.
  std::vector<const NodeProto*> nodes;
  std::unordered_set<std::string_view> names;
};

Needed find_needed(std::span<const NodeProto> nodes, const Names& outputs);

/// Adds the names that the node reads. A subgraph may read any name of the graphs around it.
void collect_reads(const NodeProto& node, Names& reads);
std::vector<const GraphProto*> subgraphs_of(const NodeProto& node);
Names names_of(std::span<const ValueInfoProto> values);

}  // namespace kiln::onnx
