// The numbers are the field numbers of onnx.proto. Unknown fields are skipped.
#include "import/onnx/proto.h"

#include "base/error.h"
#include "base/limits.h"
#include "import/protobuf.h"

namespace kiln::onnx {
namespace {

using namespace protobuf;

std::string_view domain(pbf_reader& message) {
  const std::string_view name = text(message);
  return name == "ai.onnx" ? "" : name;
}

template <typename T>
void append_bytes(T number, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void note_opset(std::string_view entry, std::optional<int64_t>& standard) {
  const std::string_view name = find_field(entry, 1).value_or("");
  if (name.empty() || name == "ai.onnx") standard = find_integer(entry, 2);
}

TensorProto parse_tensor(pbf_reader message) {
  TensorProto tensor;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1):
      case sized(1): append_integers(message, tensor.shape); break;
      case varint(2): tensor.element_type = message.get_int64(); break;
      case fixed32(4): append_bytes(message.get_fixed32(), tensor.floats); break;
      case fixed64(10): append_bytes(message.get_fixed64(), tensor.floats); break;
      case sized(4):
      case sized(10): tensor.floats += text(message); break;
      case varint(5):
      case varint(7):
      case varint(11):
      case sized(5):
      case sized(7):
      case sized(11): append_integers(message, tensor.integers); break;
      case sized(8): tensor.name = text(message); break;
      case sized(9): tensor.raw = text(message); break;
      case sized(13): {
        const std::string_view entry = text(message);
        tensor.external[find_field(entry, 1).value_or("")] = find_field(entry, 2).value_or("");
        break;
      }
      case varint(14): tensor.is_external = message.get_int64() == 1; break;
      default: message.skip();
    }
  }
  return tensor;
}

ValueInfoProto parse_value_info(std::string_view bytes) {
  const std::string_view tensor_type = find_field(find_field(bytes, 2).value_or(""), 1).value_or("");
  ValueInfoProto info{find_field(bytes, 1).value_or(""), find_integer(tensor_type, 1).value_or(0)};
  if (const std::optional<std::string_view> shape = find_field(tensor_type, 2)) {
    info.shape.emplace();
    for (pbf_reader message(shape->data(), shape->size()); message.next(1, pbf_wire_type::length_delimited);) {
      const std::string_view dimension = text(message);
      info.shape->push_back({find_integer(dimension, 1).value_or(-1), find_field(dimension, 2).value_or("")});
    }
  }
  return info;
}

GraphProto parse_graph(pbf_reader message, int depth);

AttributeProto parse_attribute(pbf_reader message, int depth) {
  AttributeProto attribute;
  int64_t kind = 0;
  std::vector<double> reals;
  Integers integers;
  Names texts;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case sized(1): attribute.name = text(message); break;
      case fixed32(2): attribute.contents = double{message.get_float()}; break;
      case varint(3): attribute.contents = message.get_int64(); break;
      case sized(4): attribute.contents = text(message); break;
      case sized(5): attribute.contents = std::make_shared<TensorProto>(parse_tensor(message.get_message())); break;
      case sized(6):
        attribute.contents = std::make_shared<GraphProto>(parse_graph(message.get_message(), depth + 1));
        break;
      case fixed32(7): reals.push_back(message.get_float()); break;
      case sized(7):
        for (const float number : message.get_packed_float()) reals.push_back(number);
        break;
      case varint(8):
      case sized(8): append_integers(message, integers); break;
      case sized(9): texts.push_back(text(message)); break;
      case varint(20): kind = message.get_int64(); break;
      case sized(21): attribute.reference = text(message); break;
      default: message.skip();
    }
  }
  if (attribute.contents.index() != 0) return attribute;
  // A zero or an empty list may leave no field behind.
  enum Kind { Float = 1, Int = 2, String = 3, Floats = 6, Ints = 7, Strings = 8 };
  if (kind == Float) attribute.contents = 0.0;
  if (kind == Int) attribute.contents = int64_t{0};
  if (kind == String) attribute.contents = std::string_view();
  if (kind == Floats) attribute.contents = std::move(reals);
  if (kind == Ints) attribute.contents = std::move(integers);
  if (kind == Strings) attribute.contents = std::move(texts);
  return attribute;
}

NodeProto parse_node(pbf_reader message, int depth) {
  Allowance::count_node();
  NodeProto node;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case sized(1): node.inputs.push_back(text(message)); break;
      case sized(2): node.outputs.push_back(text(message)); break;
      case sized(3): node.name = text(message); break;
      case sized(4): node.op = text(message); break;
      case sized(5): node.attributes.push_back(parse_attribute(message.get_message(), depth)); break;
      case sized(7): node.domain = domain(message); break;
      case sized(8): node.overload = text(message); break;
      default: message.skip();
    }
  }
  return node;
}

GraphProto parse_graph(pbf_reader message, int depth) {
  if (depth > kDeepestNesting) fail("its subgraphs nest more than {} deep", kDeepestNesting);
  GraphProto graph;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case sized(1): graph.nodes.push_back(parse_node(message.get_message(), depth)); break;
      case sized(5): graph.initializers.push_back(parse_tensor(message.get_message())); break;
      case sized(11): graph.inputs.push_back(parse_value_info(text(message))); break;
      case sized(12): graph.outputs.push_back(parse_value_info(text(message))); break;
      case sized(15): graph.has_sparse_initializers = true; [[fallthrough]];
      default: message.skip();
    }
  }
  return graph;
}

FunctionProto parse_function(pbf_reader message) {
  FunctionProto function;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case sized(1): function.name = text(message); break;
      case sized(4): function.inputs.push_back(text(message)); break;
      case sized(5): function.outputs.push_back(text(message)); break;
      case sized(7): function.nodes.push_back(parse_node(message.get_message(), 0)); break;
      case sized(9): note_opset(text(message), function.opset); break;
      case sized(10): function.domain = domain(message); break;
      case sized(11): function.defaults.push_back(parse_attribute(message.get_message(), 0)); break;
      case sized(13): function.overload = text(message); break;
      default: message.skip();
    }
  }
  return function;
}

}  // namespace

ModelProto parse_model(std::string_view bytes) {
  constexpr std::string_view kDamaged = "it is not an ONNX model, or is truncated or damaged. Export or copy it again";
  ModelProto model;
  try {
    for (pbf_reader message(bytes.data(), bytes.size()); message.next();) {
      switch (message.tag_and_type()) {
        case sized(7): model.graph = parse_graph(message.get_message(), 0); break;
        case sized(8): note_opset(text(message), model.opset); break;
        case sized(25): model.functions.push_back(parse_function(message.get_message())); break;
        default: message.skip();
      }
    }
    if (!find_field(bytes, 7) || !find_field(bytes, 8)) fail("{}", kDamaged);
  } catch (const protozero::exception&) {
    fail("{}", kDamaged);
  }
  return model;
}

}  // namespace kiln::onnx
