// Candidates that call NVIDIA's libraries. A library is loaded when one of its candidates is first bound.
#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// "cublaslt:K" for MatMul, and "cudnn:K" for convolutions and long attention: the library's Kth suggestion, or its
/// first at sizes where it has no Kth. "cudnn:bare:K" leaves the whole epilogue to a generated kernel.
Candidates library_candidates(const Problem& problem);

/// Each loads its library, or fails, and gives its version as major * 10000 + minor * 100 + patch.
size_t cublas_version();
size_t cudnn_version();

}  // namespace kiln::cuda
