#pragma once

#include <span>
#include <string>

#include "cuda/kernel.h"

namespace kiln::cuda {

struct EmbeddedHeader {
  const char* name;
  const char* text;
};

/// The files of cuda/kernels, and base/scalar.h. The build generates this.
std::span<const EmbeddedHeader> embedded_headers();

/// Compiles source to a cubin with NVRTC. It needs no GPU, and is thread-safe.
std::string compile_to_cubin(const std::string& source, const Architecture& architecture);
/// A fingerprint of all that the cubin depends on.
std::string cubin_key(const std::string& source, const Architecture& architecture);
std::string nvrtc_version();

}  // namespace kiln::cuda
