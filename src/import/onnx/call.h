#pragma once

#include <initializer_list>
#include <variant>

#include "base/error.h"
#include "import/known.h"
#include "import/onnx/binding.h"
#include "import/onnx/proto.h"
#include "import/onnx/tensors.h"
#include "ops/builder.h"

namespace kiln::onnx {

/// What converters that hold subgraphs need of the importer.
struct Nesting {
  /// Imports a subgraph into a graph, which is the node's own or one inside it, and gives its results.
  std::function<Bound(const GraphProto&, Graph&, const Bound& inputs)> import;
  /// The branch that an If takes, if that is known when the engine is built.
  std::function<std::optional<bool>(Value condition)> decide;
};

/// One node, as its converter sees it. It remembers what was read, so that nothing is ignored by accident.
class Call {
 public:
  struct Parts {
    std::vector<Binding> inputs;
    std::vector<AttributeProto> attributes;
    Names outputs;
    int64_t opset;
    Nesting nesting;
  };

  Call(Graph& graph, TensorStore& tensors, Parts parts) : graph_(graph), tensors_(tensors), parts_(std::move(parts)) {}

  Graph& graph() const { return graph_; }
  TensorStore& tensors() const { return tensors_; }
  int64_t opset() const { return parts_.opset; }
  const Names& outputs() const { return parts_.outputs; }

  size_t input_count() const { return parts_.inputs.size(); }
  bool has_input(size_t index);
  Value input(size_t index);
  Values inputs();
  /// An input of one element, with rank 0.
  Value scalar_input(size_t index);
  const Binding& binding(size_t index);
  Bound bindings_from(size_t first);
  const Sequence& sequence(size_t index);

  /// Gives the node other inputs, for another converter to read. Fails unless its own have all been read.
  void rebind(const Values& inputs);

  // Inputs that decide shapes: see import/known.h. `role` names them in the error.
  Shape sizes_input(size_t index, std::string_view role) { return sizes_in(input(index), role); }
  Integers integers_input(size_t index, std::string_view role) { return integers_in(input(index), role); }
  int64_t integer_input(size_t index, std::string_view role) { return integer_in(input(index), role); }
  Fractions fractions_input(size_t index, std::string_view role) { return fractions_in(input(index), role); }
  /// A list that was an attribute before opset `moved`, and is an input since. Empty if it is absent.
  Shape moved_list(std::string_view name, int64_t moved, size_t index);

  // Attributes. One with no fallback is required.
  bool has(std::string_view name);
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string_view text(std::string_view name, std::optional<std::string_view> fallback = {});
  Integers integers(std::string_view name, std::optional<Integers> fallback = {});
  std::vector<double> reals(std::string_view name);
  Tensor tensor(std::string_view name);
  Names texts(std::string_view name);
  /// Of an input of the attribute's graph, or 0 if it has none.
  int declared_rank(std::string_view name, size_t input);
  /// The results of the attribute's graph, built in `graph`.
  Bound import_subgraph(std::string_view name, Graph& graph, const Bound& inputs);
  std::optional<bool> decide(Value condition) const { return parts_.nesting.decide(condition); }
  /// Every attribute, as a tensor or a text.
  Attributes all_attributes();
  /// Accepts attributes that make no difference to us.
  void ignore(std::initializer_list<std::string_view> names);

  /// The meaning of a text attribute. The first choice is the default.
  template <typename T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
    return choose(name, text(name, choices.begin()->first), choices);
  }

  /// Fails if there is an attribute or an input that the converter did not ask for.
  void check_all_read() const;

 private:
  void check_inputs_read() const;
  const AttributeProto* find(std::string_view name);
  template <typename T>
  T attribute(std::string_view name, std::string_view kind, std::optional<T> fallback);

  Graph& graph_;
  TensorStore& tensors_;
  Parts parts_;
  std::set<std::string_view> attributes_read_;
  size_t inputs_read_ = 0;
};

}  // namespace kiln::onnx
