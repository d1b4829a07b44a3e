#pragma once

#include "compiler/options.h"
#include "import/tensorflow/partition.h"

namespace kiln {

struct GraphDefConversion {
  struct Engine {
    std::string name;
    std::string path;
    std::vector<std::string> inputs;  ///< Tensors of the original graph.
  };
  /// A node that does work on each run.
  struct Node {
    std::string name;
    std::string op;
    std::optional<size_t> engine;
    std::string reason;  ///< Why it is in none.
  };

  std::string graph_def;
  std::vector<Engine> engines;
  std::vector<Node> nodes;
};

/// Writes an engine file into `folder` for each segment. TF-TRT's environment variables add to the options.
GraphDefConversion convert_graph_def(std::string_view graph_def, tensorflow::PartitionOptions partition,
                                     const std::string& folder, bool has_fallback, const EngineOptions& options);

}  // namespace kiln
