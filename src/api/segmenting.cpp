#include "api/segmenting.h"

#include "api/handles.h"

namespace kiln {
namespace {

SegmenterNode to_node(const kiln_node& given) {
  const auto inputs = required_list(given.inputs, given.input_count, "inputs");
  return {.op = required(given.op, "op"),
          .inputs = {inputs.begin(), inputs.end()},
          .place = given.place == nullptr ? "" : given.place,
          .refusal = given.refusal == nullptr ? "" : given.refusal,
          .is_stateful = given.is_stateful != 0,
          .is_free = given.is_free != 0};
}

}  // namespace

SegmenterOptions to_segmenter_options(const kiln_segment_options& given) {
  SegmenterOptions options{.most_segments = given.most_segments};
  if (given.minimum_size > 0) options.minimum_size = given.minimum_size;
  for (const char* op : required_list(given.denied_ops, given.denied_op_count, "denied_ops")) {
    options.denied_ops.emplace(required(op, "denied_ops"));
  }
  return options;
}

}  // namespace kiln

kiln_status kiln_segment(const kiln_node* nodes, size_t node_count, const kiln_segment_options* options,
                         const kiln_placement** placements) {
  using namespace kiln;
  return guarded([&] {
    thread_local Segmentation result;
    thread_local std::vector<kiln_placement> listed;
    std::vector<SegmenterNode> graph;
    for (const kiln_node& node : required_list(nodes, node_count, "nodes")) graph.push_back(to_node(node));
    result = segment(graph, options == nullptr ? SegmenterOptions() : to_segmenter_options(*options));
    listed.clear();
    for (const size_t node : result.order) {
      const std::optional<size_t> found = result.segment_of[node];
      listed.push_back({node, found ? static_cast<int64_t>(*found) : -1, result.reasons[node].c_str()});
    }
    *required(placements, "placements") = listed.data();
  });
}
