// The operators. Each operators_*.cpp file holds the converters of one family, and a table of them.
#pragma once

#include <span>

#include "import/onnx/call.h"

namespace kiln::onnx {

inline constexpr int64_t kOldestOpset = 1;
inline constexpr int64_t kNewestOpset = 29;

struct Operator {
  std::string_view name;
  /// Gives the node's one result, or its leading results.
  std::variant<Value (*)(Call&), Values (*)(Call&), Binding (*)(Call&), Bound (*)(Call&)> convert;
};

using Operators = std::span<const Operator>;

struct Family {
  std::string_view name;
  std::string_view domain;  ///< Empty for the standard one.
  Operators operators;
};

std::span<const Family> families();
/// Null if there is none.
const Operator* find_operator(std::string_view domain, std::string_view name);
/// Fails unless we know what the standard operator means in this opset.
void check_opset(std::string_view name, int64_t opset);

Operators activation_operators();
Operators attention_operators();
Operators control_operators();
Operators elementwise_operators();
Operators fused_attention_operators();
Operators fused_operators();
Operators image_operators();
Operators indexing_operators();
Operators microsoft_quantization_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resampling_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();

// What converters of several families share.

/// What another operator makes of this node.
template <typename Result = Value>
Result convert_as(Call& call, std::string_view domain, std::string_view name) {
  return std::get<Result (*)(Call&)>(find_operator(domain, name)->convert)(call);
}
/// An input of one integer.
inline Size size_input(Call& call, size_t index, std::string_view role) {
  return sizes_in(call.scalar_input(index), role).front();
}
/// The axes, which were an attribute before opset `moved` and are the second input since. Empty if they are absent.
Integers axes_of(Call& call, int64_t moved);
/// The first input, for formulas whose constants would be truncated beside an integer.
Value float_input(Call& call);
/// A Conv whose image and filter are channels-last.
Value import_channels_last_conv(Call& call);
/// Applies the node's attributes as Conv does, to operands in ONNX's layout. The result is channels-last.
Value convolve(Call& call, Value x, Value filter);

}  // namespace kiln::onnx
