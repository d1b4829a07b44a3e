#pragma once

#include "import/tensorflow/partition.h"

namespace kiln::tensorflow {

/// What each TensorkilnEngine node is told.
struct EngineSettings {
  std::string folder;
  std::string device;
  int threads = 0;
  bool has_fallback = true;  ///< Whether the segment's own nodes stay, to run when its engine cannot.

  std::string path_of(const Segment& segment) const { return folder + "/" + segment.name + ".kiln"; }
};

/// The GraphDef with a TensorkilnEngine node for each segment, and without the nodes that its outputs no longer need.
/// Placeholders and outputs keep their names. The path of the engine NAME is the constant NAME/path.
std::string rewrite(std::string_view graph_def, const Partition& partition, const EngineSettings& settings);

}  // namespace kiln::tensorflow
