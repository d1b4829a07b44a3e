#pragma once

#include <span>
#include <variant>

#include "base/error.h"
#include "import/known.h"
#include "import/tensorflow/proto.h"
#include "ops/builder.h"

namespace kiln::tensorflow {

/// One node, as its converter sees it.
class Call {
 public:
  Call(Graph& graph, const NodeDef& node, Values inputs) : graph_(graph), node_(node), inputs_(std::move(inputs)) {}

  Graph& graph() const { return graph_; }
  std::string_view op() const { return node_.op; }
  const Values& inputs() const { return inputs_; }
  Value input(size_t index) const;
  /// An input of one element, with rank 0.
  Value scalar_input(size_t index) const { return reshape(input(index), {}); }

  // Attributes. Exporters leave out those that have the op's default, so a fallback must be that default.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, float fallback) const;
  std::string_view text(std::string_view name, std::optional<std::string_view> fallback = {}) const;
  Integers integers(std::string_view name, std::optional<Integers> fallback = {}) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  /// Whether the attribute data_format puts the channels before the spatial axes.
  bool has_channels_first() const;

 private:
  /// `found` is what the attribute holds of the kind wanted.
  template <typename T>
  T settle(std::string_view name, std::optional<T> found, std::optional<T> fallback) const;

  Graph& graph_;
  const NodeDef& node_;
  Values inputs_;
};

struct Operator {
  std::string_view name;
  std::variant<Value (*)(const Call&), Values (*)(const Call&)> convert;
};
using Operators = std::span<const Operator>;

Operators elementwise_operators();
Operators reduction_operators();
Operators shape_operators();
Operators indexing_operators();
Operators image_operators();
Operators quantization_operators();
Operators selection_operators();
Operators list_operators();
/// Null if there is none.
const Operator* find_operator(std::string_view op);

}  // namespace kiln::tensorflow
