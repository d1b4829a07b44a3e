// A fallback is a copy of the segment behind Switches on the engine's last result, with a Merge for each output. Unlike
// a function, that can be written without TensorFlow's table of ops.
#include "import/tensorflow/rewrite.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "import/protobuf.h"
#include "import/tensorflow/edge_types.h"

namespace kiln::tensorflow {
namespace {

using Strings = std::vector<std::string>;
using NewAttributes = std::map<std::string_view, std::string>;

std::string field(uint32_t number, std::string_view bytes) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(number, bytes.data(), bytes.size());
  return message;
}

std::string field(uint32_t number, int64_t value) {
  std::string message;
  protozero::pbf_writer(message).add_int64(number, value);
  return message;
}

std::string type_list(const Integers& types) {
  std::string list;
  for (const int64_t type : types) list += field(kType, type);
  return field(kList, list);
}

Integers types_of(const Values& values) {
  Integers types;
  for (const Value value : values) types.push_back(type_number(value.dtype()));
  return types;
}

struct NewNode {
  std::string name;
  std::string_view op;
  Strings inputs;  ///< Then the control inputs, as "^node".
  NewAttributes attributes;
  const NodeDef* original = nullptr;  ///< It gives the other attributes.

  std::string bytes() const {
    std::string message = field(1, name) + field(2, op);
    for (const std::string& input : inputs) message += field(3, input);
    Table table = original == nullptr ? Table() : original->attributes;
    table.erase("_class");  // It names nodes that may be gone.
    table.erase(kOutputTypes);
    table.insert(attributes.begin(), attributes.end());
    for (const auto& [key, value] : table) message += field(5, field(1, key) + field(2, value));
    if (original != nullptr) message += field(4, original->device);
    if (original != nullptr && !original->full_type.empty()) message += field(7, original->full_type);
    return message;
  }
};

class Rewriter {
 public:
  Rewriter(const Partition& partition, const EngineSettings& settings)
      : partition_(partition), topology_(partition.topology()), settings_(settings) {
    for (size_t position = 0; position < partition.segments().size(); ++position) add_engine(position);
    for (size_t node = 0; node < topology_.nodes.size(); ++node) {
      if (!partition.segment_of(node)) keep(node);
    }
    name_outputs();
  }

  /// The nodes that the placeholders and outputs need, as fields of a GraphDef.
  std::string bytes() const {
    std::map<std::string_view, const NewNode*> unwritten;
    for (const NewNode& node : nodes_) unwritten.emplace(node.name, &node);
    Names open;
    for (const Wire output : topology_.outputs) open.push_back(topology_.nodes[output.node]->name);
    for (size_t node = 0; node < topology_.nodes.size(); ++node) {
      if (topology_.nodes[node]->op == "Placeholder" && !partition_.is_constant(node))
        open.push_back(topology_.nodes[node]->name);
    }
    while (!open.empty()) {
      const std::string_view input = open.back().substr(open.back().starts_with('^') ? 1 : 0);
      open.pop_back();
      if (const auto found = unwritten.extract(input.substr(0, input.find(':')))) {
        open.append_range(found.mapped()->inputs);
      }
    }
    std::string message;
    for (const NewNode& node : nodes_) {
      if (!unwritten.contains(node.name)) message += field(1, node.bytes());
    }
    return message;
  }

 private:
  std::string add(NewNode node) { return nodes_.emplace_back(std::move(node)).name; }

  std::string tensor(Wire wire) const {
    const std::optional<size_t> owner = partition_.segment_of(wire.node);
    if (!owner) return topology_.name(wire);
    const Segment& segment = partition_.segments()[*owner];
    return format("{}/output_{}", segment.name,
                  std::ranges::lower_bound(segment.outputs, wire) - segment.outputs.begin());
  }

  void add_controls(Strings& inputs, const std::set<size_t>& nodes) const {
    std::set<std::string> names;
    for (const size_t node : nodes) {
      const std::optional<size_t> owner = partition_.segment_of(node);
      names.insert(format("^{}", owner ? partition_.segments()[*owner].name : topology_.nodes[node]->name));
    }
    inputs.append_range(names);
  }

  void keep(size_t position) {
    const Topology::Vertex& node = topology_.nodes[position];
    NewNode copy{std::string(node->name), "NoOp"};
    if (!is_inert(node->op)) {
      copy = {.name = copy.name, .op = node->op, .original = &*node};
      for (const Wire input : node.inputs) copy.inputs.push_back(tensor(input));
    }
    add_controls(copy.inputs, partition_.controls(position));
    add(std::move(copy));
  }

  /// An asset will replace the constant, so it lies outside any loop.
  std::string add_path(const Segment& segment) {
    const std::string value = field(1, kStringType) + field(2, "") + field(8, settings_.path_of(segment));
    std::string path = add({segment.name + "/path",
                            "Const",
                            {},
                            {{"dtype", field(kType, kStringType)}, {"value", field(kTensor, value)}}});
    for (const NodeDef* enter : topology_.nodes[segment.members.front()].loops) {
      NewAttributes attributes{{"T", field(kType, kStringType)}, {"is_constant", field(kFlag, 1)}};
      for (const std::string_view name : {"frame_name", "parallel_iterations"}) {
        if (enter->attributes.contains(name)) attributes.emplace(name, enter->attributes.at(name));
      }
      path = add({format("{}/enter", path), "Enter", {path}, std::move(attributes)});
    }
    return path;
  }

  void add_engine(size_t position) {
    const Segment& segment = partition_.segments()[position];
    const Integers output_types = types_of(segment.graph->output_values());
    NewNode engine{segment.name,
                   "TensorkilnEngine",
                   {add_path(segment)},
                   {{"Tin", type_list(types_of(segment.graph->inputs()))},
                    {"Tout", type_list(output_types)},
                    {"device", field(kText, settings_.device)},
                    {"threads", field(kInteger, settings_.threads)},
                    {"has_fallback", field(kFlag, settings_.has_fallback ? 1 : 0)}}};
    for (const Wire input : segment.inputs) engine.inputs.push_back(tensor(input));
    std::set<size_t> controls;
    for (const size_t member : segment.members) controls.merge(partition_.controls(member));
    std::erase_if(controls, [&](size_t node) { return partition_.segment_of(node) == position; });
    add_controls(engine.inputs, controls);
    add(std::move(engine));

    if (settings_.has_fallback) add_fallback(segment);
    for (size_t index = 0; index < segment.outputs.size(); ++index) {
      const Wire wire = segment.outputs[index];
      NewNode output{
          tensor(wire), "Identity", {format("{}:{}", segment.name, index)}, {{"T", field(kType, output_types[index])}}};
      if (settings_.has_fallback) {
        output.op = "Merge";
        output.inputs = {add_switch(segment, output.name + "/engine", output.inputs[0], output_types[index]) + ":1",
                         native(segment, wire)};
        output.attributes["N"] = field(kInteger, 2);
      }
      if (const std::optional<Integers> shape = declared_shape(topology_.edge(wire))) {
        std::string sizes;
        for (const int64_t size : *shape) sizes += field(2, field(1, size));
        output.attributes["_output_shapes"] =
            field(kList, field(kShape, sizes) + (settings_.has_fallback ? field(kShape, "") : ""));
      }
      add(std::move(output));
    }
  }

  /// Its result 1 has the value if the engine ran, and its result 0 has it if not.
  std::string add_switch(const Segment& segment, std::string name, std::string value, int64_t type) {
    return add({std::move(name),
                "Switch",
                {std::move(value), format("{}:{}", segment.name, segment.outputs.size())},
                {{"T", field(kType, type)}}});
  }

  /// A variable's handle, or a constant from outside a loop. The fallback reads it as it is, and has no copy.
  bool is_shared(size_t node) const {
    return partition_.is_constant(node) &&
           (topology_.nodes[node]->op == "Placeholder" || topology_.nodes[node]->op == "Enter");
  }

  std::string native(const Segment& segment, Wire wire) const {
    if (is_shared(wire.node)) return topology_.name(wire);
    const auto input = std::ranges::find(segment.inputs, wire);
    if (input != segment.inputs.end()) return format("{}/input_{}", segment.name, input - segment.inputs.begin());
    return format("{}/native/{}", segment.name, topology_.name(wire));
  }

  void add_fallback(const Segment& segment) {
    const Integers types = types_of(segment.graph->inputs());
    for (size_t index = 0; index < types.size(); ++index) {
      add_switch(segment, native(segment, segment.inputs[index]), tensor(segment.inputs[index]), types[index]);
    }
    const std::string verdict =
        add_switch(segment, segment.name + "/verdict", format("{}:{}", segment.name, segment.outputs.size()),
                   type_number(DType::Bool));
    const std::string failed =
        add({segment.name + "/failed", "Identity", {verdict}, {{"T", field(kType, type_number(DType::Bool))}}});
    for (const size_t position : segment.computed) {
      const Topology::Vertex& node = topology_.nodes[position];
      if (is_shared(position)) continue;
      NewNode copy{.name = format("{}/native/{}", segment.name, node->name), .op = node->op, .original = &*node};
      for (const Wire input : node.inputs) copy.inputs.push_back(native(segment, input));
      if (std::ranges::all_of(node.inputs, [&](Wire input) { return is_shared(input.node); }))
        copy.inputs.push_back("^" + failed);
      add(std::move(copy));
    }
  }

  /// An IdentityN stands in for each node that gave outputs of the graph and is now in a segment.
  void name_outputs() {
    std::map<size_t, std::map<size_t, Wire>> wires;
    for (const Wire output : topology_.outputs) wires[output.node].emplace(output.index, output);
    for (const auto& [node, by_index] : wires) {
      const std::optional<size_t> owner = partition_.segment_of(node);
      if (!owner) continue;
      const Segment& segment = partition_.segments()[*owner];
      const Integers segment_types = types_of(segment.graph->output_values());
      NewNode named{std::string(topology_.nodes[node]->name), "IdentityN"};
      Integers types;
      for (const auto& [index, wire] : by_index) {
        named.inputs.resize(index + 1, tensor(wire));
        types.resize(index + 1,
                     segment_types[std::ranges::lower_bound(segment.outputs, wire) - segment.outputs.begin()]);
      }
      named.attributes["T"] = type_list(types);
      add(std::move(named));
    }
  }

  const Partition& partition_;
  const Topology& topology_;
  const EngineSettings& settings_;
  std::vector<NewNode> nodes_;
};

}  // namespace

std::string rewrite(std::string_view graph_def, const Partition& partition, const EngineSettings& settings) {
  std::string result = Rewriter(partition, settings).bytes();
  for (const uint32_t library_or_versions : {2, 4}) {
    for (const std::string_view bytes : protobuf::find_fields(graph_def, library_or_versions))
      result += field(library_or_versions, bytes);
  }
  return result;
}

}  // namespace kiln::tensorflow
