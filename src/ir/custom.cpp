#include "ir/custom.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"

namespace kiln {
namespace {

/// The one operator that is built in. It takes nothing, and gives an i64 scalar that differs each time.
std::shared_ptr<const CustomOperator> entropy() {
  const auto infer = [](const CustomCall& /*call*/) { return std::vector{Tensor(DType::I64, {}, nullptr)}; };
  const auto draw = [](const CustomCall& call) {
    uint64_t bits = 0;  // std::random_device would use rdseed, which can take 20 microseconds.
    if (getentropy(&bits, sizeof bits) != 0) fail("the system gives no random numbers. Set a seed");
    *call.outputs[0].data<int64_t>() = static_cast<int64_t>(bits >> 1);
  };
  return std::make_shared<CustomOperator>(CustomOperator{infer, draw});
}

std::mutex registry_mutex;
std::map<std::string, std::shared_ptr<const CustomOperator>> registry{{"tensorkiln.entropy", entropy()}};

Tensor bytes_of(const std::string& text) {
  const auto copy = std::make_shared<std::string>(text);
  return {DType::U8, {std::ssize(text)}, {copy, copy->data()}};
}

}  // namespace

void register_custom(const std::string& name, CustomOperator definition) {
  if (!definition.infer || (!definition.cpu && !definition.cuda)) {
    fail("the operator \"{}\" needs a shape function, and an entry point for the CPU or for CUDA", name);
  }
  const std::lock_guard lock(registry_mutex);
  registry[name] = std::make_shared<CustomOperator>(std::move(definition));
}

std::shared_ptr<const CustomOperator> find_custom(const std::string& name) {
  const std::lock_guard lock(registry_mutex);
  const auto found = registry.find(name);
  return found == registry.end() ? nullptr : found->second;
}

std::map<std::string, Tensor> custom_attributes(const Attributes& attributes) {
  std::map<std::string, Tensor> found;
  for (const auto& [name, value] : attributes.entries()) {
    if (!name.starts_with("value")) continue;
    const auto* text = std::get_if<std::string>(&value);
    found[attributes.text(format("key{}", name.substr(5)))] =
        text != nullptr ? bytes_of(*text) : attributes.tensor(name);
  }
  return found;
}

CustomNode::CustomNode(const Node& node)
    : node_(node),
      definition_(find_custom(node.attributes().text("name"))),
      attributes_(custom_attributes(node.attributes())) {
  if (!definition_) {
    fail("{}: the custom operator \"{}\" is not registered. Register it, or load its library, first", node.origin(),
         node.attributes().text("name"));
  }
}

std::vector<Integers> CustomNode::infer(std::span<const Tensor> inputs, const Bindings& sizes) const try {
  std::vector<Tensor> hollow;
  for (const Tensor& input : inputs) hollow.emplace_back(input.dtype(), input.shape(), nullptr);
  const Shape& sets = node_.attributes().sizes("sets");
  const auto fits = [&](const Size& size, int64_t found) {
    return std::ranges::contains(sets, size) || size.evaluate(sizes) == found;
  };
  std::vector<Integers> shapes;
  for (const Tensor& result :
       definition_->infer({hollow, {}, static_cast<size_t>(node_.output_count()), attributes_})) {
    const Type& type = node_.output(static_cast<int>(shapes.size())).type();
    if (result.dtype() != type.dtype || !std::ranges::equal(type.shape, result.shape(), fits)) {
      fail("its shape function gives {}{}, but when the engine was built it always gave {}", result.dtype(),
           bracketed(result.shape()), type);
    }
    shapes.push_back(result.shape());
  }
  return shapes;
} catch (const Failure& failure) {
  fail("{}: {}", node_.origin(), failure.what());
}

void CustomNode::run(int device, std::span<const Tensor> inputs, std::span<const Tensor> outputs, void* stream) const
    try {
  if (!runs_on(device)) fail("the operator has no entry point for the CPU. Run the engine on a GPU");
  (device == kHost ? definition_->cpu : definition_->cuda)({inputs, outputs, outputs.size(), attributes_, stream});
} catch (const Failure& failure) {
  fail("{}: {}", node_.origin(), failure.what());
}

}  // namespace kiln
