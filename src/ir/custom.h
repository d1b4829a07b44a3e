// Operators that users define. A graph holds only their names, so each process registers those that it runs.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace kiln {

struct CustomCall {
  std::span<const Tensor> inputs;  ///< With no elements for `infer`.
  std::span<const Tensor> outputs;
  size_t output_count;
  /// Text is u8, with a zero after its last element.
  const std::map<std::string, Tensor>& attributes;
  void* stream = nullptr;
};

/// See include/tensorkiln/operator.h.
struct CustomOperator {
  /// Gives tensors that have no elements.
  std::function<std::vector<Tensor>(const CustomCall&)> infer;
  std::function<void(const CustomCall&)> cpu;
  std::function<void(const CustomCall&)> cuda;
};

/// These two are thread-safe. A name that is registered again has the new meaning from then on.
void register_custom(const std::string& name, CustomOperator definition);
/// Null if there is none.
std::shared_ptr<const CustomOperator> find_custom(const std::string& name);

/// A custom node with its definition. Failures name the node.
class CustomNode {
 public:
  explicit CustomNode(const Node& node);

  bool runs_on(int device) const { return static_cast<bool>(device == kHost ? definition_->cpu : definition_->cuda); }
  /// The results' shapes, checked against what the graph takes them to be.
  std::vector<Integers> infer(std::span<const Tensor> inputs, const Bindings& sizes) const;
  void run(int device, std::span<const Tensor> inputs, std::span<const Tensor> outputs, void* stream) const;

 private:
  const Node& node_;
  std::shared_ptr<const CustomOperator> definition_;
  std::map<std::string, Tensor> attributes_;
};

/// A node's own attributes are stored as key0:s value0, key1:s value1... Each value is a tensor or a text.
std::map<std::string, Tensor> custom_attributes(const Attributes& attributes);

}  // namespace kiln
