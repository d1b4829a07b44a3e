#pragma once

#include <span>

namespace kiln::cuda {

struct EmbeddedHeader {
  const char* name;
  const char* text;
};

/// The files of cuda/kernels, and those of base that they include. embed.cmake generates this.
std::span<const EmbeddedHeader> embedded_headers();

}  // namespace kiln::cuda
