// TensorFlow's protobuf messages. Every view points into the model's file.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "base/tensor.h"
#include "import/tensorflow/importer.h"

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
  std::string_view device;
  std::string_view full_type;  ///< Only carried along.

  /// One field of an attribute, if it has both.
  std::optional<std::string_view> field(std::string_view attribute, uint32_t number) const;
  std::optional<int64_t> number(std::string_view attribute, uint32_t number) const;
  /// The names of the functions in an attribute, which holds one or a list.
  Names functions(std::string_view attribute) const;
};

/// The fields of an AttrValue. Those of its list have the same numbers.
enum AttributeField : uint8_t { kList = 1, kText, kInteger, kReal, kFlag, kType, kShape, kTensor, kFunction = 10 };

/// The main graph, or a function.
struct Body {
  std::vector<NodeDef> nodes;
  std::unordered_map<std::string_view, size_t> positions;  ///< Of the nodes, by name.
  Names arguments;
  Names results;
  Names effects;  ///< Nodes that must run though no result needs them.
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

/// With the ports of one signature, sorted by name.
Model parse_saved_model(std::string_view bytes, const SignatureChoice& choice);
/// The inputs are the placeholders in use, and the outputs the nodes that nothing reads, both in the file's order.
Model parse_graph_def(std::string_view bytes);

/// The DataType numbers of strings, the handles of variables, and tensor lists.
enum OpaqueType : uint8_t { kStringType = 7, kResourceType = 20, kVariantType };

/// The element type for one of the DataType numbers. Fails if there is none.
DType dtype_of(int64_t type);
int64_t type_number(DType dtype);
/// The DataType number of a node's result, if that is a float. The graph alone would not show a 16-bit one.
int64_t float_type_of(const NodeDef& node);
/// A TensorShapeProto. Nothing if the rank is unknown.
std::optional<Integers> parse_shape(std::string_view bytes);
/// The same, where every size must be known.
Integers parse_fixed_shape(std::string_view bytes);

/// A TensorProto. Where all its elements are written as one, `elements` is that scalar.
struct Literal {
  Tensor elements;
  Integers shape;
};
/// The elements may alias `file`, if there is one.
Literal parse_tensor(std::string_view bytes, const MappedFile* file);
Names parse_strings(std::string_view tensor);

}  // namespace kiln::tensorflow
