// cuBLASLt, in row-major terms.
#pragma once

#include "cuda/libraries/library_step.h"

namespace kiln::cuda {

inline constexpr int kCublasSuggestions = 4;

/// How the matrices of a batch lie in memory. Strides are in elements.
struct MatrixLayout {
  bool is_transposed;  ///< Whether columns are contiguous, rather than rows.
  int64_t leading;     ///< The stride that is not 1.
  int64_t batch_stride;
  int64_t alignment;  ///< Of each matrix, in bytes.
};

/// A batch of [rows, depth] x [depth, columns]. The result is not transposed, and the residual has its layout.
struct Gemm {
  DType dtype;
  bool uses_tf32;
  int64_t batch, rows, columns, depth;
  MatrixLayout left, right, result;
  Ending ending;
};

/// Deterministic, and accumulates in f32 or f64. Gives nothing where cuBLASLt refuses.
std::optional<Call> plan_gemm(const Gemm& gemm, int suggestion);

}  // namespace kiln::cuda
