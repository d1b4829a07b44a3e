#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// Whether `second` is a narrow projection of the depthwise convolution `first`, and all that reads it.
bool projects_depthwise(const Region& first, const Region& second);

/// For a depthwise convolution of pictures, stored in 16 bits.
Candidates depthwise_candidates(const Problem& problem);

}  // namespace kiln::cuda
