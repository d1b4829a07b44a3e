#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/composites.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

Value import_celu(Call& call) {
  const double alpha = call.real("alpha", 1);
  const Value x = call.input(0);
  return relu(x) + minimum((exp(x / alpha) - 1) * alpha, 0);
}

Value import_gelu(Call& call) {
  return gelu(call.input(0), call.choice<bool>("approximate", {{"none", false}, {"tanh", true}}));
}

Value import_selu(Call& call) {
  return elu(call.input(0), call.real("alpha", 1.6732632423543772)) * call.real("gamma", 1.0507009873554805);
}

Value import_shrink(Call& call) {
  const DType dtype = call.input(0).dtype();
  const Value x = is_float(dtype) ? call.input(0) : cast(call.input(0), DType::F64);
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return cast(select(less(x, -limit), x + bias, select(less(limit, x), x - bias, 0)), dtype);
}

Value import_swish(Call& call) {
  const Value x = call.input(0);
  const double alpha = call.real("alpha", 1);
  return x * sigmoid(alpha == 1 ? x : x * alpha);
}

Value import_prelu(Call& call) {
  const Value x = call.input(0), slope = call.input(1);
  const bool is_by_channel = call.opset() < 7 && slope.rank() == 1 && x.rank() > 1;
  return leaky_relu(x, fitted_to(is_by_channel ? along_axis(slope, 1, x.rank()) : slope, x.shape()));
}

constexpr Operator kActivationOperators[] = {
    {"Celu", import_celu},
    {"Elu", [](Call& call) { return elu(call.input(0), call.real("alpha", 1)); }},
    {"GeGLU", [](Call& call) { return import_gelu(call) * call.input(1); }},
    {"Gelu", import_gelu},
    {"HardSigmoid",
     [](Call& call) { return hard_sigmoid(float_input(call), call.real("alpha", 0.2), call.real("beta", 0.5)); }},
    {"HardSwish", [](Call& call) { return hard_swish(float_input(call)); }},
    {"LeakyRelu", [](Call& call) { return leaky_relu(float_input(call), call.real("alpha", 0.01)); }},
    {"Mish", [](Call& call) { return mish(call.input(0)); }},
    {"PRelu", import_prelu},
    {"Relu", [](Call& call) { return relu(call.input(0)); }},
    {"Selu", import_selu},
    {"Shrink", import_shrink},
    {"Sigmoid", [](Call& call) { return sigmoid(call.input(0)); }},
    {"Softplus", [](Call& call) { return softplus(call.input(0)); }},
    {"Softsign", [](Call& call) { return softsign(call.input(0)); }},
    {"SwiGLU", [](Call& call) { return import_swish(call) * call.input(1); }},
    {"Swish", import_swish},
    {"Tanh", [](Call& call) { return tanh(call.input(0)); }},
    {"ThresholdedRelu",
     [](Call& call) { return select(less(call.real("alpha", 1), float_input(call)), call.input(0), 0); }},
};

}  // namespace

Operators activation_operators() { return kActivationOperators; }

}  // namespace kiln::onnx
