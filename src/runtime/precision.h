#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace kiln {

enum class Precision { FP32, TF32, FP16, BF16 };

std::string to_string(Precision precision);
/// Fails with the list of valid names.
Precision parse_precision(std::string_view name);
/// How activations are stored at this precision.
DType storage_type(Precision precision);

}  // namespace kiln
