// Cuts a GraphDef into the segments that become engines, and the nodes that stay in TensorFlow.
#pragma once

#include <functional>

#include "import/segmenter.h"
#include "import/tensorflow/topology.h"
#include "import/tensorflow/variables.h"

namespace kiln::tensorflow {

struct PartitionOptions {
  Names outputs;
  Names inputs;                                  ///< Nodes besides the placeholders that callers feed.
  std::map<std::string_view, Tensor> variables;  ///< Values for the placeholders of resources, by name.
  InputRanks ranks;
  SegmenterOptions segmenter;
};

struct Segment {
  std::string name;
  std::vector<size_t> members;
  std::vector<size_t> computed;  ///< The members and constants that its outputs read, in order.
  std::vector<Wire> inputs;
  std::vector<Wire> outputs;
  std::unique_ptr<Graph> graph;  ///< With those inputs and outputs.
};

class Partition {
 public:
  /// The bytes must outlive it.
  Partition(std::string_view graph_def, const PartitionOptions& options);

  const Topology& topology() const { return topology_; }
  const std::vector<Segment>& segments() const { return segments_; }
  std::optional<size_t> segment_of(size_t node) const { return segmentation_.segment_of[node]; }
  /// Why the node stays in TensorFlow.
  const std::string& reason(size_t node) const { return segmentation_.reasons[node]; }
  /// Whether it follows from constants and variables that never change. Each segment that reads it has a copy.
  bool is_constant(size_t node) const { return is_constant_[node]; }
  /// Whether it computes something on each run.
  bool does_work(size_t node) const;
  /// The nodes that must run before this one, besides those that it reads.
  std::set<size_t> controls(size_t node) const;

 private:
  std::string refusal_of(Site site, const PartitionOptions& options);
  /// Whether any more nodes were refused.
  bool try_segments(const SegmenterOptions& options);
  void find_constants();
  std::vector<SegmenterNode> describe() const;
  void find_outputs();
  void import(size_t position);
  std::optional<Integers> shape_of(Wire wire) const;
  std::optional<size_t> rank_of(Wire wire) const;
  std::pair<DType, Integers> type_of(size_t reader, size_t input) const;
  /// If the work throws, refuses the node or the one that calls its function.
  bool attempt(Site site, const std::function<void()>& work);
  void refuse(size_t node, const std::string& reason);

  Model model_;
  Flow flow_;
  Variables variables_;
  Topology topology_;
  std::vector<std::string> refusals_;
  std::map<Wire, size_t> ranks_;  ///< Those that were given, or found by importing.
  std::vector<bool> is_constant_;
  std::vector<std::set<size_t>> gates_;  ///< For a constant, the nodes that tie it to a branch.
  Segmentation segmentation_;
  std::vector<Segment> segments_;
};

}  // namespace kiln::tensorflow
