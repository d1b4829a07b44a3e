// The operators of both formats. Each operators_*.cpp file holds the converters of one family, and a table of them.
#pragma once

#include <span>

#include "import/paddle/call.h"

namespace kiln::paddle {

struct Operator {
  /// All that either format calls it. "legacy:sum" is for a name that means something else in PIR.
  std::string_view names;
  std::string_view signature;  ///< See Call.
  /// Gives the operation's one result, or its leading results.
  std::variant<Value (*)(Call&), Values (*)(Call&)> convert;
};

using Operators = std::span<const Operator>;

Operators array_operators();
Operators detection_operators();
Operators elementwise_operators();
Operators image_operators();
Operators indexing_operators();
Operators quantization_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators shape_operators();

/// Fails if there is none.
const Operator& find_operator(const std::string& type, bool is_legacy);

/// Applies a function of [batch, channels, spatial...] to the operand X, whichever layout "data_format" gives it.
Value with_channels_first(Call& call, const std::function<Value(Value)>& function);

}  // namespace kiln::paddle
