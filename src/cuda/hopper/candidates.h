#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// Our own kernel for a MatMul or an ungrouped Conv with constant weights, in 16 bits, on compute capability 9.0.
Candidates hopper_candidates(const Problem& problem);

/// Whether the kernel takes this MatMul or Conv with plain weights in 8 bits, and gains by it.
bool suits_hopper_bytes(const Node& product, DType left);

}  // namespace kiln::cuda
