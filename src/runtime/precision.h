#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "base/error.h"

namespace kiln {

/// Auto is only ever asked for: building settles on one of the others.
enum class Precision { FP32, TF32, FP16, BF16, INT8, FP8, Auto };

/// The failure of a run that narrowed a value beyond the range of f16. Its outputs are not to be used.
class Overflow : public Failure {
 public:
  using Failure::Failure;
};

std::string to_string(Precision precision);
/// Fails with the list of valid names.
Precision parse_precision(std::string_view name);
/// How activations are stored at this precision.
DType storage_type(Precision precision);

}  // namespace kiln
