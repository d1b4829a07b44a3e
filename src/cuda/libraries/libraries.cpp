#include "cuda/libraries/libraries.h"

#include "cuda/libraries/library_step.h"

namespace kiln::cuda {

Candidates library_candidates(const Problem& problem) {
  if (!is_float(problem.stored_type(0)) || problem.stored_type(1) != problem.stored_type(0)) return {};
  switch (problem.region.anchor()->op()) {
    case Op::MatMul: return cublas_products(problem);
    case Op::Conv:
    case Op::ConvTranspose: return cudnn_convolutions(problem);
    case Op::Attention: return cudnn_attention(problem);
    default: return {};
  }
}

}  // namespace kiln::cuda
