#include "import/onnx/operators.h"

#include <algorithm>

namespace kiln::onnx {

std::span<const Family> families() {
  static const Family all[] = {
      {"Elementwise", "", elementwise_operators()},
      {"Activations", "", activation_operators()},
      {"Shapes", "", shape_operators()},
      {"Indexing and sorting", "", indexing_operators()},
      {"Reductions, norms and products", "", reduction_operators()},
      {"Attention", "", attention_operators()},
      {"Convolution and pooling", "", image_operators()},
      {"Resampling and boxes", "", resampling_operators()},
      {"Signals", "", signal_operators()},
      {"Random numbers", "", random_operators()},
      {"Quantisation", "", quantization_operators()},
      {"Recurrent layers", "", recurrent_operators()},
      {"Control", "", control_operators()},
      {"Sequences", "", sequence_operators()},
      {"Fused layers", "com.microsoft", fused_operators()},
      {"Fused attention", "com.microsoft", fused_attention_operators()},
      {"Quantised layers", "com.microsoft", microsoft_quantization_operators()},
  };
  return all;
}

const Operator* find_operator(std::string_view domain, std::string_view name) {
  for (const Family& family : families()) {
    const auto found = std::ranges::find(family.operators, name, &Operator::name);
    if (family.domain == domain && found != family.operators.end()) return &*found;
  }
  return nullptr;
}

// A new opset can change what an unchanged node means, as happened to Softmax, GroupNormalization and HammingWindow.
// These operators leave nothing to convention. They can only gain types, inputs and attributes, which are then refused.
void check_opset(std::string_view name, int64_t opset) {
  static constexpr std::string_view kSettled[] = {"Abs",
                                                  "Add",
                                                  "And",
                                                  "Ceil",
                                                  "Concat",
                                                  "Constant",
                                                  "Conv",
                                                  "Cos",
                                                  "Div",
                                                  "Equal",
                                                  "Erf",
                                                  "Exp",
                                                  "Expand",
                                                  "Floor",
                                                  "Gather",
                                                  "Gemm",
                                                  "GlobalAveragePool",
                                                  "Greater",
                                                  "Identity",
                                                  "Less",
                                                  "Log",
                                                  "MatMul",
                                                  "Mul",
                                                  "Neg",
                                                  "Not",
                                                  "Or",
                                                  "Relu",
                                                  "Reshape",
                                                  "Shape",
                                                  "Sigmoid",
                                                  "Sin",
                                                  "Sqrt",
                                                  "Sub",
                                                  "Tanh",
                                                  "Transpose",
                                                  "Unsqueeze",
                                                  "Where"};
  if (opset < kOldestOpset) fail("there is no opset {}", opset);
  if (opset > kNewestOpset && !std::ranges::contains(kSettled, name)) {
    fail("opset {} may have changed the operator. Export the model with opset {} or older, or update tensorkiln", opset,
         kNewestOpset);
  }
}

Integers axes_of(Call& call, int64_t moved) {
  if (call.opset() < moved) return call.integers("axes", Integers());
  return call.has_input(1) ? call.integers_input(1, "axes") : Integers();
}

Value float_input(Call& call) {
  const Value x = call.input(0);
  if (!is_float(x.dtype())) fail("the input must hold floats, not {}", x.dtype());
  return x;
}

}  // namespace kiln::onnx
