#include "import/tensorflow/edge_types.h"

#include <algorithm>
#include <set>

#include "import/protobuf.h"
#include "import/tensorflow/call.h"

namespace kiln::tensorflow {
namespace {

int64_t listed_type(const NodeDef& node, std::string_view attribute, size_t index) {
  const Integers types = protobuf::find_integers(node.field(attribute, kList).value_or(""), kType);
  return index < types.size() ? types[index] : 0;
}

}  // namespace

int64_t declared_type(Edge edge) {
  const NodeDef& node = *edge.site.node;
  for (const std::string_view list : {kOutputTypes, {"Tout"}, {"T"}}) {
    if (const int64_t type = listed_type(node, list, edge.index)) return type;
  }
  if (node.op.contains("TensorList")) {
    static const std::set<std::string_view> kReaders{"TensorListConcatV2", "TensorListGather", "TensorListGetItem",
                                                     "TensorListLength", "TensorListStack"};
    return kReaders.contains(node.op) || edge.index > 0 ? node.number("element_dtype", kType).value_or(0)
                                                        : int64_t{kVariantType};
  }
  if (node.op == "Placeholder" || node.op == "PlaceholderWithDefault") return node.number("dtype", kType).value_or(0);
  return node.op == "Cast" ? node.number("DstT", kType).value_or(0) : 0;
}

int64_t demanded_type(const NodeDef& reader, size_t input) {
  static const std::set<std::string_view> kLedByOthers{
      "Concat", "Conv2DBackpropInput", "Conv3DBackpropInputV2", "Fill", "OneHot", "ScatterNd", "Select", "SelectV2",
      "Split"};
  const Operators elementwise = elementwise_operators();
  const bool is_uniform = std::ranges::contains(elementwise, reader.op, &Operator::name);
  if (!is_uniform && !reader.op.ends_with("MatMul") && input > 0) return 0;
  if (kLedByOthers.contains(reader.op) && input == 0) return 0;
  for (const std::string_view attribute : {"SrcT", "Tparams", "T"}) {
    if (const std::optional<int64_t> type = reader.number(attribute, kType)) return *type;
  }
  return 0;
}

std::optional<Integers> declared_shape(Edge edge) {
  const NodeDef& node = *edge.site.node;
  const Names shapes = protobuf::find_fields(node.field("_output_shapes", kList).value_or(""), kShape);
  if (edge.index < shapes.size()) return parse_shape(shapes[edge.index]);
  return std::nullopt;
}

std::optional<size_t> demanded_rank(const NodeDef& reader, size_t input) {
  static const std::map<std::string_view, size_t> kRanks{
      {"MatMul", 2},    {"Conv2D", 4},         {"DepthwiseConv2dNative", 4}, {"AvgPool", 4},
      {"MaxPool", 4},   {"ResizeBilinear", 4}, {"ResizeNearestNeighbor", 4}, {"Conv3D", 5},
      {"AvgPool3D", 5}, {"MaxPool3D", 5}};
  const auto found = kRanks.find(reader.op);
  return found == kRanks.end() || input > 0 ? std::nullopt : std::optional(found->second);
}

}  // namespace kiln::tensorflow
