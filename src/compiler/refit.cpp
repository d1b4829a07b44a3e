#include "compiler/refit.h"

#include <algorithm>

#include "eval/interpreter.h"

namespace kiln {
namespace {

void collect_weights(const Graph& graph, std::map<std::string, Type>& types) {
  for (const Node* node : graph.nodes()) {
    for (const auto& subgraph : node->subgraphs()) collect_weights(*subgraph, types);
    const bool holds_indices = node->output().dtype() == DType::I32 || node->output().dtype() == DType::I64;
    if (node->op() == Op::Weight && !holds_indices)
      types.emplace(node->attributes().text("name"), node->output().type());
  }
}

std::string outline(const std::vector<Port>& ports) {
  std::vector<std::string> parts;
  parts.reserve(ports.size());
  for (const auto& [name, type] : ports)
    parts.push_back(format("\"{}\" {} of rank {}", name, type.dtype, type.shape.size()));
  return join(parts);
}

}  // namespace

std::vector<Port> replaceable_weights(const EngineFile& file) {
  std::map<std::string, Type> types;
  collect_weights(*file.graph(), types);
  std::vector<Port> weights;
  weights.reserve(types.size());
  for (const auto& [name, type] : types) weights.push_back({name, type});
  return weights;
}

NamedTensors check_weights(const std::vector<Port>& weights, const NamedTensors& given) {
  NamedTensors checked;
  for (const auto& [name, tensor] : given) {
    const auto weight = std::ranges::find(weights, name, &Port::name);
    if (weight == weights.end()) {
      fail(
          "the engine has no weight \"{}\" that can be replaced. Single numbers and tables of indices are built into "
          "the graph: to change those, refit from a model file",
          name);
    }
    const DType dtype = weight->type.dtype;
    if (to_shape(tensor.shape()) != weight->type.shape ||
        (tensor.dtype() != dtype && !(is_float(dtype) && is_float(tensor.dtype())))) {
      fail("the weight \"{}\" is {}, but the array is {}{}", name, weight->type, tensor.dtype(),
           bracketed(tensor.shape()));
    }
    if (tensor.device() != kHost || (tensor.data() == nullptr && tensor.count() > 0))
      fail("the array for the weight \"{}\" must be on the host", name);
    const Tensor elements = converted(tensor, dtype);
    std::ranges::copy(elements.bytes(), (checked[name] = Tensor(dtype, tensor.shape())).data<std::byte>());
  }
  return checked;
}

void replace_weights(EngineFile& file, const NamedTensors& weights) {
  for (const auto& [name, tensor] : weights) {
    if (file.weights.contains(name)) file.weights[name] = {tensor.storage(), tensor.bytes().size()};
  }
}

std::map<std::string, InputShape> shapes_of(const Signature& signature) {
  std::map<std::string, InputShape> shapes;
  for (const auto& [name, type] : signature.inputs()) {
    InputShape& shape = shapes[name];
    for (const Size& size : type.shape)
      shape.push_back(size.is_constant() ? InputAxis{size.constant()} : InputAxis{-1, to_string(size)});
  }
  return shapes;
}

void check_same_ports(const Signature& ours, const Signature& theirs) {
  if (outline(ours.inputs()) != outline(theirs.inputs()))
    fail("its inputs are {}, but the engine's are {}", outline(theirs.inputs()), outline(ours.inputs()));
  if (outline(ours.outputs()) != outline(theirs.outputs()))
    fail("its outputs are {}, but the engine's are {}", outline(theirs.outputs()), outline(ours.outputs()));
}

}  // namespace kiln
