#pragma once

#include "cuda/program.h"

namespace kiln::cuda {

std::unique_ptr<Executor> make_cuda_executor(const CudaProgram& program, const Allocator& working_memory);

}  // namespace kiln::cuda
