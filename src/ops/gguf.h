// The blocks in which GGUF files hold quantised weights.
#pragma once

#include <string_view>

#include "ops/builder.h"

namespace kiln {

/// The f32 tensor that a vector of bytes stands for, in a format such as "q4_k". No block spans two rows.
Value decode_gguf(Value bytes, std::string_view format, const Shape& shape);

}  // namespace kiln
