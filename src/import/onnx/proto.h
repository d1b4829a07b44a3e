// The parts of onnx.proto that inference needs. All text and data are views of the file.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace kiln::onnx {

using Names = std::vector<std::string_view>;

struct TensorProto {
  std::string_view name;
  int64_t element_type = 0;
  Integers shape;
  // The elements are in one of the following.
  std::string_view raw;
  std::string floats;  ///< The bytes of float_data or double_data.
  Integers integers;   ///< Also the bits of 16-bit floats.
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

struct GraphProto;

struct AttributeProto {
  /// Empty for the kinds that no supported operator takes.
  using Contents = std::variant<std::monostate, double, int64_t, std::string_view, std::vector<double>, Integers, Names,
                                std::shared_ptr<const TensorProto>, std::shared_ptr<const GraphProto>>;
  std::string_view name;
  std::string_view reference;  ///< In a function: the caller's attribute that this one stands for.
  Contents contents;
};

struct NodeProto {
  std::string_view name;
  std::string_view op;
  std::string_view domain;  ///< Empty for the standard one.
  std::string_view overload;
  Names inputs;
  Names outputs;
  std::vector<AttributeProto> attributes;
};

struct Dimension {
  int64_t value = -1;  ///< Negative if it is dynamic.
  std::string_view name;
};

struct ValueInfoProto {
  std::string_view name;
  int64_t element_type = 0;  ///< Zero unless it is declared as a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  bool has_sparse_initializers = false;
};

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  Names inputs;
  Names outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  std::optional<int64_t> opset;  ///< Of the standard domain.
};

struct ModelProto {
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::optional<int64_t> opset;  ///< Of the standard domain.
};

/// How deep subgraphs and function calls may nest.
inline constexpr int kDeepestNesting = 64;

/// Fails if the bytes are not a whole model.
ModelProto parse_model(std::string_view bytes);

}  // namespace kiln::onnx
