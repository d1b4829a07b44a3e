// The numbers are the field numbers in tensorflow/core/{framework,protobuf}. Unknown fields are skipped.
#include "import/tensorflow/proto.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "import/protobuf.h"
#include "import/weights.h"

namespace kiln::tensorflow {
namespace {

using namespace protobuf;

std::string_view field_or_empty(std::string_view bytes, uint32_t field) {
  return find_field(bytes, field).value_or("");
}

Table find_table(std::string_view bytes, uint32_t field) {
  Table table;
  for (const std::string_view entry : find_fields(bytes, field)) {
    table[field_or_empty(entry, 1)] = field_or_empty(entry, 2);
  }
  return table;
}

Body parse_body(const Names& nodes) {
  Body body;
  for (const std::string_view bytes : nodes) {
    Allowance::count_node();
    NodeDef node{.name = field_or_empty(bytes, 1),
                 .op = field_or_empty(bytes, 2),
                 .attributes = find_table(bytes, 5),
                 .device = field_or_empty(bytes, 4),
                 .full_type = field_or_empty(bytes, 7)};
    if (node.name.empty() || node.op.empty()) fail("it is damaged, or is not a TensorFlow graph");
    for (const std::string_view input : find_fields(bytes, 3)) {
      input.starts_with('^') ? node.controls.push_back(input.substr(1)) : node.inputs.push_back(input);
    }
    if (!body.positions.emplace(node.name, body.nodes.size()).second) fail("\"{}\" is defined twice", node.name);
    body.nodes.push_back(std::move(node));
  }
  return body;
}

Model parse_graph(std::string_view bytes) {
  Model model{.main = parse_body(find_fields(bytes, 1))};
  for (const std::string_view function : find_fields(field_or_empty(bytes, 2), 1)) {
    const std::string_view signature = field_or_empty(function, 1);
    Body& body = model.functions[field_or_empty(signature, 1)] = parse_body(find_fields(function, 3));
    Table results = find_table(function, 4);
    for (const std::string_view argument : find_fields(signature, 2)) {
      body.arguments.push_back(field_or_empty(argument, 1));
    }
    for (const std::string_view result : find_fields(signature, 3)) {
      body.results.push_back(results[field_or_empty(result, 1)]);
    }
    for (const auto& [name, node] : find_table(function, 6)) body.effects.push_back(node);
  }
  return model;
}

std::vector<Port> parse_ports(std::string_view signature, uint32_t field) {
  std::vector<Port> ports;
  for (const auto& [name, info] : find_table(signature, field)) {
    const std::optional<std::string_view> tensor = find_field(info, 1), shape = find_field(info, 3);
    if (!tensor) fail("\"{}\" in its signature is sparse or ragged, and only dense tensors are supported", name);
    ports.push_back({name, *tensor, find_integer(info, 2).value_or(0), shape ? parse_shape(*shape) : std::nullopt});
  }
  return ports;
}

/// The meta graph with exactly the tags that are wanted. By default one with the tag "serve", or else the only one.
std::string_view choose_graph(std::string_view saved_model, const std::vector<std::string>& wanted) {
  const Names graphs = find_fields(saved_model, 2);
  std::vector<std::string> offered;
  for (const std::string_view graph : graphs) {
    const Names tags = find_fields(field_or_empty(graph, 1), 4);
    const bool is_default = graphs.size() == 1 || std::ranges::contains(tags, "serve");
    if (wanted.empty() ? is_default : std::ranges::is_permutation(tags, Names(wanted.begin(), wanted.end())))
      return graph;
    offered.push_back(bracketed(tags));
  }
  if (graphs.empty()) fail("it holds no graph");
  fail("it has no graph with the tags [{}]. Give `tags` one of: {}", wanted.empty() ? "serve" : join(wanted),
       join(offered));
}

/// By default "serving_default", or else the only one.
std::string_view choose_signature(Table signatures, std::string_view wanted) {
  std::erase_if(signatures, [](const auto& entry) { return entry.first.starts_with("__saved_model_"); });
  if (signatures.empty()) fail("it has no signature. Save it again with tf.saved_model.save(..., signatures=function)");
  if (wanted.empty()) wanted = signatures.size() == 1 ? signatures.begin()->first : "serving_default";
  if (signatures.contains(wanted)) return signatures.at(wanted);
  Names names;
  for (const auto& [name, signature] : signatures) names.push_back(name);
  fail("it has no signature \"{}\". Give `signature` one of: {}", wanted, join(names));
}

/// Whether a node that nothing reads is there for its result.
bool may_be_output(const NodeDef& node) {
  static const std::set<std::string_view> kOthers{"Const",
                                                  "Placeholder",
                                                  "NoOp",
                                                  "Assert",
                                                  "Assign",
                                                  "SaveV2",
                                                  "RestoreV2",
                                                  "VariableV2",
                                                  "VarHandleOp",
                                                  "AssignVariableOp",
                                                  "VarIsInitializedOp"};
  return !kOthers.contains(node.op);
}

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
  uint32_t field = 7;  ///< The TensorProto's list of values for this type.
};

/// By number.
constexpr ElementType kElementTypes[] = {{"invalid"},
                                         {"float32", DType::F32, 5},
                                         {"float64", DType::F64, 6},
                                         {"int32", DType::I32},
                                         {"uint8", DType::U8},
                                         {"int16", DType::I16},
                                         {"int8", DType::I8},
                                         {"string"},
                                         {"complex64"},
                                         {"int64", DType::I64, 10},
                                         {"bool", DType::Bool, 11},
                                         {"qint8"},
                                         {"quint8"},
                                         {"qint32"},
                                         {"bfloat16", DType::BF16, 13},
                                         {"qint16"},
                                         {"quint16"},
                                         {"uint16", DType::U16},
                                         {"complex128"},
                                         {"float16", DType::F16, 13},
                                         {"resource"},
                                         {"variant"},
                                         {"uint32", DType::U32, 16},
                                         {"uint64", DType::U64, 17}};

/// The bytes of a TensorProto's list of values, which may come packed or one at a time.
std::string listed_bytes(std::string_view tensor, uint32_t field, DType dtype) {
  std::string bytes;
  const auto append = [&](uint64_t bits) { bytes.append(reinterpret_cast<const char*>(&bits), byte_size(dtype)); };
  if (dtype != DType::F32 && dtype != DType::F64) {
    std::ranges::for_each(find_integers(tensor, field), append);
    return bytes;
  }
  for (pbf_reader message(tensor.data(), tensor.size()); message.next(field);) {
    switch (message.wire_type()) {
      case pbf_wire_type::fixed32: append(message.get_fixed32()); break;
      case pbf_wire_type::fixed64: append(message.get_fixed64()); break;
      case pbf_wire_type::length_delimited: bytes += text(message); break;
      default: fail("its values are damaged");
    }
  }
  return bytes;
}

}  // namespace

std::optional<std::string_view> NodeDef::field(std::string_view attribute, uint32_t number) const {
  const auto found = attributes.find(attribute);
  return found == attributes.end() ? std::nullopt : find_field(found->second, number);
}

std::optional<int64_t> NodeDef::number(std::string_view attribute, uint32_t number) const {
  const auto found = attributes.find(attribute);
  return found == attributes.end() ? std::nullopt : find_integer(found->second, number);
}

Names NodeDef::functions(std::string_view attribute) const {
  const std::optional<std::string_view> one = field(attribute, kFunction);
  Names names = one ? Names{*one} : find_fields(field(attribute, kList).value_or(""), 9);
  for (std::string_view& name : names) name = field_or_empty(name, 1);
  return names;
}

Model parse_saved_model(std::string_view bytes, const SignatureChoice& choice) {
  const std::string_view meta_graph = choose_graph(bytes, choice.tags);
  Model model = parse_graph(field_or_empty(meta_graph, 2));
  Table signatures = find_table(meta_graph, 5);
  const std::string_view signature = choose_signature(signatures, choice.signature);
  model.inputs = parse_ports(signature, 1);
  model.outputs = parse_ports(signature, 2);
  model.restore = field_or_empty(field_or_empty(meta_graph, 3), 3);
  for (const Port& port : parse_ports(signatures["__saved_model_init_op"], 2))
    model.initializers.push_back(port.tensor);
  Table collections = find_table(meta_graph, 4);
  for (const std::string_view name : {"saved_model_main_op", "legacy_init_op"}) {
    std::ranges::copy(find_fields(field_or_empty(collections[name], 1), 1), std::back_inserter(model.initializers));
  }
  return model;
}

Model parse_graph_def(std::string_view bytes) {
  Model model = parse_graph(bytes);
  // Up to this version, an empty shape meant an unknown one.
  const bool has_scalars = find_integer(field_or_empty(bytes, 4), 1).value_or(0) > 21;
  std::set<std::string_view> read;
  for (const NodeDef& node : model.main.nodes) {
    for (const std::string_view input : node.inputs) read.insert(input.substr(0, input.find(':')));
    read.insert(node.controls.begin(), node.controls.end());
  }
  for (const NodeDef& node : model.main.nodes) {
    if (!read.contains(node.name)) {
      if (may_be_output(node)) model.outputs.push_back({node.name, node.name, float_type_of(node)});
    } else if (node.op == "Placeholder") {
      const std::optional<std::string_view> shape = node.field("shape", kShape);
      const bool has_shape = shape && (has_scalars || !shape->empty());
      model.inputs.push_back({node.name, node.name, node.number("dtype", kType).value_or(0),
                              has_shape ? parse_shape(*shape) : std::nullopt});
    }
  }
  return model;
}

DType dtype_of(int64_t type) {
  if (type < 0 || type >= std::ssize(kElementTypes)) fail("the element type {} is not supported", type);
  const auto& [name, dtype, field] = kElementTypes[type];
  if (!dtype) fail("the element type {} is not supported", name);
  return *dtype;
}

int64_t type_number(DType dtype) {
  return std::ranges::find(kElementTypes, std::optional(dtype), &ElementType::dtype) - kElementTypes;
}

int64_t float_type_of(const NodeDef& node) {
  if (node.op == "ResizeBilinear") return 0;  // It gives float32, whatever it takes.
  for (const std::string_view attribute : {"DstT", "Tout", "dtype", "Tparams", "T"}) {
    if (const std::optional<int64_t> type = node.number(attribute, kType)) return *type;
  }
  return 0;
}

std::optional<Integers> parse_shape(std::string_view bytes) {
  if (find_integer(bytes, 3).value_or(0) != 0) return std::nullopt;
  Integers shape;
  for (const std::string_view dimension : find_fields(bytes, 2))
    shape.push_back(find_integer(dimension, 1).value_or(0));
  return shape;
}

Integers parse_fixed_shape(std::string_view bytes) {
  std::optional<Integers> shape = parse_shape(bytes);
  if (!shape || std::ranges::any_of(*shape, [](int64_t size) { return size < 0; })) fail("its shape is damaged");
  return *std::move(shape);
}

Literal parse_tensor(std::string_view bytes, const MappedFile* file) {
  const int64_t type = find_integer(bytes, 1).value_or(0);
  const DType dtype = dtype_of(type);
  const Integers shape = parse_fixed_shape(field_or_empty(bytes, 2));
  const std::string_view content = field_or_empty(bytes, 4);
  const int64_t count = element_count(shape);
  if (!content.empty() || count == 0) return {tensor_from_bytes(dtype, shape, content, file), shape};
  // A list may stop short: its last value, or zero, fills the rest.
  const size_t width = byte_size(dtype);
  std::string values = listed_bytes(bytes, kElementTypes[type].field, dtype);
  if (values.empty()) values.assign(width, '\0');
  if (values.size() <= width) return {tensor_from_bytes(dtype, {}, values, nullptr), shape};
  constexpr size_t kLargestMessage = size_t{1} << 31;
  if (count > kLargestMessage / width) fail("its shape {} is too large", bracketed(shape));
  constexpr int64_t kBytesPerStep = 2048;
  Allowance::spend(count * static_cast<int64_t>(width) / kBytesPerStep);
  for (const std::string last = values.substr(values.size() - width); values.size() < count * width;) values += last;
  return {tensor_from_bytes(dtype, shape, values, nullptr), shape};
}

Names parse_strings(std::string_view tensor) { return find_fields(tensor, 8); }

}  // namespace kiln::tensorflow
