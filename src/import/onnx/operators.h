// The standard operators. Each operators_*.cpp file holds the converters of one family, and a table of them.
#pragma once

#include <span>

#include "import/onnx/call.h"

namespace kiln::onnx {

inline constexpr int64_t kOldestOpset = 11;
inline constexpr int64_t kNewestOpset = 28;

struct Operator {
  std::string_view name;
  /// Gives the node's one result, or its leading results.
  std::variant<Value (*)(Call&), Values (*)(Call&), Binding (*)(Call&), Bound (*)(Call&)> convert;
};

using Operators = std::span<const Operator>;

Operators attention_operators();
Operators control_operators();
Operators elementwise_operators();
Operators image_operators();
Operators indexing_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators sequence_operators();
Operators shape_operators();

}  // namespace kiln::onnx
