#pragma once

#include <string>

#include "cuda/kernel.h"

namespace kiln::cuda {

/// Compiles source to a cubin with NVRTC. It needs no GPU, and is thread-safe.
std::string compile_to_cubin(const std::string& source, const Architecture& architecture);
/// A fingerprint of all that the cubin depends on.
std::string cubin_key(const std::string& source, const Architecture& architecture);
std::string nvrtc_version();

}  // namespace kiln::cuda
