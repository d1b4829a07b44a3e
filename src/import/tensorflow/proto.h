// TensorFlow's protobuf messages. Every view points into the model's file.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "base/tensor.h"

namespace kiln::tensorflow {

using Names = std::vector<std::string_view>;
/// A protobuf map from text to text or messages.
using Table = std::map<std::string_view, std::string_view>;

struct NodeDef {
  std::string_view name;
  std::string_view op;
  Names inputs;
  Names controls;    ///< Nodes that must run first.
  Table attributes;  ///< Each is an AttrValue. Those with default values may be left out.

  /// One field of an attribute, if it has both.
  std::optional<std::string_view> field(std::string_view attribute, uint32_t number) const;
  std::optional<int64_t> number(std::string_view attribute, uint32_t number) const;
};

/// The fields of an AttrValue. Those of its list have the same numbers.
enum AttributeField : uint8_t { kList = 1, kText, kInteger, kReal, kFlag, kType, kShape, kTensor, kFunction = 10 };

/// The main graph, or a function.
struct Body {
  std::vector<NodeDef> nodes;
  std::unordered_map<std::string_view, size_t> positions;  ///< Of the nodes, by name.
  Names arguments;
  Names results;
};

/// An input or output. A negative size is dynamic.
struct Port {
  std::string_view name;
  std::string_view tensor;
  int64_t type = 0;
  std::optional<Integers> shape;
};

struct Model {
  Body main;
  std::map<std::string_view, Body> functions;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::string_view restore;  ///< The node that sets the variables from the checkpoint.
  Names initializers;        ///< Nodes that run once after that.
};

/// With the ports of the serving signature, sorted by name.
Model parse_saved_model(std::string_view bytes);
/// The inputs are the placeholders in use, and the outputs the nodes that nothing reads, both in the file's order.
Model parse_graph_def(std::string_view bytes);

/// The element type for one of the DataType numbers. Fails if there is none.
DType dtype_of(int64_t type);
/// A TensorShapeProto. Nothing if the rank is unknown.
std::optional<Integers> parse_shape(std::string_view bytes);
/// The same, where every size must be known.
Integers parse_fixed_shape(std::string_view bytes);

/// A TensorProto. Where all its elements are written as one, `elements` is that scalar.
struct Literal {
  Tensor elements;
  Integers shape;
};
Literal parse_tensor(std::string_view bytes, const MappedFile& file);
Names parse_strings(std::string_view tensor);

}  // namespace kiln::tensorflow
