#pragma once

#include "cuda/generate/emitter.h"

namespace kiln::cuda {

/// The anchor's elements at several indices, each by its plain sum: the path for pools, depthwise convolutions, and
/// products that no library takes. The indices share loops, and so the loads that they have in common. They may lie
/// past the end of a spatial axis.
std::vector<Code> compute_directly(Emitter& emitter, const Node& anchor, const std::vector<Index>& indices);

}  // namespace kiln::cuda
