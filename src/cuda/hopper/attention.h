#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// Attention with wgmma and TMA, for aligned heads of up to 128 features. Empty for other problems and other GPUs.
Candidates hopper_attention_candidates(const Problem& problem);

}  // namespace kiln::cuda
