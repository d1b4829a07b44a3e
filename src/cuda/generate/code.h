#pragma once

#include <algorithm>
#include <string>

#include "base/format.h"
#include "base/tensor.h"

namespace kiln::cuda {

/// The earliest part of a kernel in which something can be computed. Loads go as early as they can, to hide latency.
enum class Stage {
  Early,    ///< From weights alone, before the wait for producers.
  Loading,  ///< Other loads, and the arithmetic of their indices.
  Late,
};

/// A CUDA expression.
struct Code {
  std::string text;
  Stage stage = Stage::Early;
  bool varies = false;  ///< Whether it depends on `lane`.
};

inline const std::string& to_string(const Code& code) { return code.text; }

/// Formats an expression, which depends on all that its parts of type Code depend on.
template <typename... Parts>
Code code(Pattern<Parts...> pattern, const Parts&... parts) {
  Code whole{format(pattern, parts...)};
  [[maybe_unused]] const auto absorb = [&]<typename Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, Code>) {
      whole.stage = std::max(whole.stage, part.stage);
      whole.varies = whole.varies || part.varies;
    }
  };
  (absorb(parts), ...);
  return whole;
}

/// The CUDA type in memory.
std::string storage_name(DType dtype);
/// The CUDA type in registers, where narrow floats are widened.
std::string register_name(DType dtype);
/// Exact for every value of every type.
Code literal(const Tensor& tensor, int64_t index);

}  // namespace kiln::cuda
