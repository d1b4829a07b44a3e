#pragma once

#include <string>

namespace kiln::cpu {

/// The instruction sets that the kernels are compiled for. Each includes those before it.
enum class Isa { Portable, Avx2, Avx512 };

inline std::string to_string(Isa isa) {
  return isa == Isa::Avx512 ? "AVX-512" : isa == Isa::Avx2 ? "AVX2" : "portable";
}

}  // namespace kiln::cpu
