#pragma once

#include <unordered_map>

#include "import/onnx/binding.h"
#include "import/onnx/proto.h"

namespace kiln::onnx {

/// "Conv", or "com.example.Swish".
std::string full_type_of(const NodeProto& node);

/// The names of one graph or function body.
struct Scope {
  /// The branch that an If takes here, and with it any other If on the same sizes.
  struct Decision {
    const NodeProto* node;
    std::optional<Shape> condition;
    bool holds;
  };

  Graph* graph;                  ///< Where its nodes go.
  const Scope* outer = nullptr;  ///< The graph around a subgraph.
  std::optional<int64_t> opset;
  std::vector<AttributeProto> arguments;  ///< The attributes of the enclosing function's call, then its defaults.
  std::string prefix;                     ///< The calls that led here, for the names of nodes.
  int depth = 0;
  std::vector<const FunctionProto*> calls;  ///< The functions being inlined.
  std::vector<Decision> decisions;
  int forks = 0;  ///< How many it lies in.
  std::unordered_map<std::string_view, Binding> names;

  Scope nested(Graph& into) const {
    return {&into, this, opset, arguments, prefix, depth + 1, calls, decisions, forks};
  }
  Binding find(std::string_view name) const;
  Bound find(const Names& listed) const;
  /// Replaces references by what the caller gave, and drops those for which it gave nothing.
  std::vector<AttributeProto> resolve(std::span<const AttributeProto> attributes) const;
  Origin origin_of(const NodeProto& node) const;
  /// The branch that an If takes, if that is known when the engine is built.
  std::optional<bool> decide(const NodeProto& node, Value condition) const;
};

}  // namespace kiln::onnx
