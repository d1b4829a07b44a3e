#include "cuda/libraries/libraries.h"

#include "cuda/libraries/library_step.h"

namespace kiln::cuda {

Candidates library_candidates(const Problem& problem) {
  const DType dtype = problem.stored_type(0);
  if (!is_float(dtype) || is_byte(dtype) || problem.stored_type(1) != dtype) return {};
  switch (problem.region.anchor()->op()) {
    case Op::MatMul: return cublas_products(problem);
    case Op::Conv:
    case Op::ConvTranspose: return cudnn_convolutions(problem);
    case Op::Attention: return cudnn_attention(problem);
    default: return {};
  }
}

}  // namespace kiln::cuda
