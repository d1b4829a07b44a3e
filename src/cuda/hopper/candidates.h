#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// Our own kernel for a MatMul or an ungrouped Conv with constant weights, in 16 bits, on compute capability 9.0.
Candidates hopper_candidates(const Problem& problem);

}  // namespace kiln::cuda
