// Cuts any framework's graph into the parts that engines can run, and the nodes that stay with the framework.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace kiln {

/// Weights and constants are best left out: each segment that reads one can have its own copy.
struct SegmenterNode {
  std::string op;
  std::vector<size_t> inputs;  ///< Every node that must run first, whether by a data edge or a control edge.
  std::string place;           ///< Nodes share a segment only if this is equal: a device, or a branch of a condition.
  std::string refusal;         ///< Why no engine can run it. Empty if one can.
  bool is_stateful = false;
  bool is_free = false;  ///< It computes nothing, so it does not count towards a segment's size.
};

struct SegmenterOptions {
  size_t minimum_size = 3;
  size_t most_segments = 0;  ///< Only so many of the largest are kept. Zero keeps all.
  std::set<std::string, std::less<>> denied_ops;
};

struct Segmentation {
  std::vector<std::vector<size_t>> segments;      ///< The segments, and the nodes of each, in an order that can run.
  std::vector<std::optional<size_t>> segment_of;  ///< By node.
  std::vector<std::string> reasons;               ///< By node: why it is in no segment, or else empty.
  std::vector<size_t> order;                      ///< All nodes in an order that can run, each segment's together.
};

/// Putting one node in place of each segment makes no cycle. Takes near-linear time. Fails if the graph has a cycle.
Segmentation segment(const std::vector<SegmenterNode>& nodes, const SegmenterOptions& options);

}  // namespace kiln
