#pragma once

#include <memory>

#include "cpu/simd/isa.h"
#include "runtime/backend.h"

namespace kiln {

/// The back end for this machine's cores. Its own kernels use no instructions beyond `limit`.
std::unique_ptr<Backend> make_cpu_backend(cpu::Isa limit = cpu::Isa::Avx512);

}  // namespace kiln
