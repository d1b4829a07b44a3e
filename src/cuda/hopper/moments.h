// A step that sums its input over parts of each image, as the first stage of a long norm or mean does, can be the
// sequel of a product. See kernels/hopper_moments.cuh.
#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// Whether `second` only sums the columns of the product `first`, or their squares, over parts of each image.
bool sums_moments(const Region& first, const Region& second);

/// The kernel that makes the sequel's outputs of the moments in the workspace. Its extra parameter is the number of
/// warps that took each image. It needs kFoldingThreads in a block, and a thread for each element of an output.
Kernel folding_kernel(const Problem& problem);
inline constexpr int kFoldingThreads = 128;

}  // namespace kiln::cuda
