// Whether a node can be imported depends on what else its segment holds: a Reshape needs the nodes that make its shape.
// So the graph is segmented, each segment is imported, and that is repeated without the nodes that failed.
#include "import/tensorflow/partition.h"

#include <algorithm>
#include <protozero/exception.hpp>
#include <utility>

#include "base/error.h"
#include "import/symbols.h"
#include "import/tensorflow/edge_types.h"
#include "import/tensorflow/switches.h"
#include "import/tensorflow/translator.h"

namespace kiln::tensorflow {
namespace {

Names tensors_of(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.tensor);
  return names;
}

Model prepare(std::string_view graph_def, const PartitionOptions& options) {
  Model model = parse_graph_def(graph_def);
  if (!options.outputs.empty()) model.outputs.clear();
  for (const std::string_view name : options.outputs) model.outputs.push_back({name, name});
  if (model.outputs.empty()) fail("the graph has no outputs");
  Names fed;
  for (const std::string_view name : options.inputs) fed.push_back(name.substr(0, name.find(':')));
  settle_switches(model, tensors_of(model.outputs), fed);
  return model;
}

/// A node of a function that runs for its own sake, which a control edge shows.
bool is_effect(Site site) {
  const Body& body = site.frame->body;
  const auto waits = [&](const NodeDef& other) { return std::ranges::contains(other.controls, site.node->name); };
  return std::ranges::contains(body.effects, site.node->name) || std::ranges::any_of(body.nodes, waits);
}

}  // namespace

Partition::Partition(std::string_view graph_def, const PartitionOptions& options) try
    : model_(prepare(graph_def, options)),
      flow_(model_),
      variables_(model_, flow_, ""),
      topology_(flow_, tensors_of(model_.outputs)) {
  for (const auto& [name, value] : options.variables) variables_.assign(flow_.find(name).site, value);
  for (const Topology::Vertex& node : topology_.nodes) refusals_.push_back(refusal_of(node.site, options));
  for (size_t node = 0; node < topology_.nodes.size(); ++node) {
    if (const auto given = options.ranks.find(topology_.nodes[node]->name); given != options.ranks.end())
      ranks_[{node}] = given->second;
  }
  // The first round keeps even the smallest segments, for the ranks that they reveal.
  try_segments({.minimum_size = 1});
  for (bool has_refused = true; has_refused;) has_refused = try_segments(options.segmenter);
  std::set<std::string> taken;
  for (const NodeDef& node : model_.main.nodes) taken.emplace(node.name.substr(0, node.name.find('/')));
  for (size_t position = 0; position < segments_.size(); ++position) {
    segments_[position].name = take_name(format("TensorkilnEngine_{}", position), taken);
  }
} catch (const protozero::exception&) {
  fail("the bytes are truncated or damaged, or are not a GraphDef");
}

bool Partition::try_segments(const SegmenterOptions& options) {
  const std::vector<std::string> before = refusals_;
  find_constants();
  segmentation_ = segment(describe(), options);
  find_outputs();
  for (size_t position = 0; position < segments_.size(); ++position) import(position);
  return refusals_ != before;
}

bool Partition::does_work(size_t node) const {
  const std::string_view op = topology_.nodes[node]->op;
  return !is_constant_[node] && !is_inert(op) && !is_identity(op) && op != "Const" && op != "Placeholder";
}

std::set<size_t> Partition::controls(size_t node) const {
  std::set<size_t> found;
  for (const size_t control : topology_.nodes[node].controls) {
    if (is_constant_[control]) {
      found.insert(gates_[control].begin(), gates_[control].end());
    } else if (!is_constant_[node] || !topology_.nodes[control].guards.empty()) {
      found.insert(control);
    }
  }
  for (const Wire input : topology_.nodes[node].inputs)
    found.insert(gates_[input.node].begin(), gates_[input.node].end());
  return found;
}

std::string Partition::refusal_of(Site site, const PartitionOptions& options) {
  constexpr std::string_view kState = "it has state, and an engine keeps none";
  const std::string_view op = site.node->op;
  const auto is_fed = [&](std::string_view name) { return flow_.find(name).site == site; };
  if (is_writer(op) || variables_.is_changed(site)) return std::string(kState);
  if (variables_.is_assigned(site) || is_inert(op)) return "";
  if (op == "Placeholder" || std::ranges::any_of(options.inputs, is_fed)) return "it is an input";
  if (is_version_1_control(op))
    return op == "Enter" && flow_.passed_on({site}) ? "" : "it is control flow of TensorFlow 1";
  if (options.segmenter.denied_ops.contains(op) && op != "Const") return "its op is on the deny list";
  if (!is_known(op)) return "the operator is not supported";
  for (const Site inner : flow_.within(site)) {
    const std::string_view inner_op = inner.node->op;
    if (options.segmenter.denied_ops.contains(inner_op))
      return format("{}: its op is on the deny list", inner.origin());
    if (!is_known(inner_op) && !is_inert(inner_op) && is_effect(inner)) return format("{}: {}", inner.origin(), kState);
  }
  return "";
}

void Partition::find_constants() {
  is_constant_.assign(topology_.nodes.size(), false);
  gates_.assign(topology_.nodes.size(), {});
  for (size_t position = 0; position < topology_.nodes.size(); ++position) {
    const Topology::Vertex& node = topology_.nodes[position];
    is_constant_[position] = refusals_[position].empty() && !is_inert(node->op) &&
                             std::ranges::all_of(node.inputs, [&](Wire input) { return is_constant_[input.node]; });
    if (is_constant_[position] && node->op != "Enter") gates_[position] = controls(position);
  }
}

std::vector<SegmenterNode> Partition::describe() const {
  std::vector<SegmenterNode> described;
  for (size_t position = 0; position < topology_.nodes.size(); ++position) {
    const Topology::Vertex& node = topology_.nodes[position];
    SegmenterNode& entry =
        described.emplace_back(SegmenterNode{.op = std::string(node->op),
                                             .place = format("{} {}", node->device, join(node.guards)),
                                             .refusal = refusals_[position],
                                             .is_free = !does_work(position)});
    if (is_constant_[position]) {
      entry.refusal = "it is constant";
      continue;
    }
    if (is_version_1_control(node->op)) entry.refusal = "it is control flow of TensorFlow 1";
    std::ranges::copy(controls(position), std::back_inserter(entry.inputs));
    for (const Wire input : node.inputs) {
      if (input.node < position && !is_constant_[input.node]) entry.inputs.push_back(input.node);
    }
  }
  return described;
}

void Partition::find_outputs() {
  std::vector<std::set<Wire>> outputs(segmentation_.segments.size());
  const auto read = [&](Wire wire, std::optional<size_t> reader) {
    if (const std::optional<size_t> owner = segment_of(wire.node); owner && owner != reader)
      outputs[*owner].insert(wire);
  };
  for (const Wire output : topology_.outputs) read(output, std::nullopt);
  for (size_t node = 0; node < topology_.nodes.size(); ++node) {
    if (is_inert(topology_.nodes[node]->op)) continue;
    for (const Wire input : topology_.nodes[node].inputs) read(input, segment_of(node));
  }
  segments_.clear();
  for (size_t position = 0; position < outputs.size(); ++position) {
    segments_.push_back({.members = segmentation_.segments[position],
                         .outputs = {outputs[position].begin(), outputs[position].end()},
                         .graph = std::make_unique<Graph>()});
  }
}

std::optional<Integers> Partition::shape_of(Wire wire) const {
  const auto port = std::ranges::find(model_.inputs, topology_.name(wire), &Port::name);
  return port != model_.inputs.end() && port->shape ? port->shape : declared_shape(topology_.edge(wire));
}

/// TensorFlow forgets ranks in a loop. It is taken to keep those that enter it, which the engine checks on each run.
std::optional<size_t> Partition::rank_of(Wire wire) const {
  for (;;) {
    if (ranks_.contains(wire)) return ranks_.at(wire);
    if (const std::optional<Integers> shape = shape_of(wire)) return shape->size();
    const Topology::Vertex& node = topology_.nodes[wire.node];
    const bool is_lookup =
        node->op == "LookupTableFindV2" && node.inputs.size() == 3 && shape_of(node.inputs[2]) == Integers();
    const size_t source = is_lookup ? 1 : is_identity(node->op) ? wire.index : 0;
    const bool passes =
        is_lookup || (is_identity(node->op) && node->op != "ReadVariableOp") || is_version_1_control(node->op);
    if (!passes || source >= node.inputs.size() || node.inputs[source].node >= wire.node) return std::nullopt;
    wire = node.inputs[source];
  }
}

std::pair<DType, Integers> Partition::type_of(size_t reader, size_t input) const {
  const Topology::Vertex& node = topology_.nodes[reader];
  const Edge edge = topology_.edge(node.inputs[input]);
  const int64_t type = declared_type(edge) != 0 ? declared_type(edge) : demanded_type(*node, input);
  if (type == 0) fail("the graph does not declare the type of its input {}", input);
  if (variables_.is_changed(edge.site))
    fail("it reads a variable that the model changes, and an engine keeps no state");
  const DType dtype = dtype_of(type);
  if (std::optional<Integers> shape = shape_of(node.inputs[input])) return {dtype, *std::move(shape)};
  std::optional<size_t> rank = rank_of(node.inputs[input]);
  if (!rank) rank = demanded_rank(*node, input);
  if (!rank) fail("the graph does not declare the rank of its input {}", input);
  return {dtype, Integers(*rank, -1)};
}

/// A node that fails is at once treated as lying outside, so that one round finds the failures that follow it too.
void Partition::import(size_t position) {
  Segment& segment = segments_[position];
  Translator translator(*segment.graph, flow_, variables_, nullptr, std::bind_front(&Partition::attempt, this));
  translator.leave_switches_to_tensorflow();

  const auto is_inside = [&](Wire wire) { return segment_of(wire.node) == position || is_constant_[wire.node]; };
  std::set<Wire> wanted(segment.outputs.begin(), segment.outputs.end()), ready;
  for (std::vector<Wire> open = segment.outputs; !open.empty();) {
    const size_t node = open.back().node;
    open.pop_back();
    for (const Wire input : topology_.nodes[node].inputs) {
      if (is_inside(input) && wanted.insert(input).second) open.push_back(input);
    }
  }
  for (const Wire wire : wanted) {
    if (segment.computed.empty() || segment.computed.back() != wire.node) segment.computed.push_back(wire.node);
    if (is_constant_[wire.node]) continue;
    attempt(topology_.nodes[wire.node].site, [&] {
      const std::vector<Wire>& inputs = topology_.nodes[wire.node].inputs;
      for (size_t index = 0; index < inputs.size(); ++index) {
        if (is_constant_[inputs[index].node] || ready.contains(inputs[index])) continue;
        const auto [dtype, shape] = type_of(wire.node, index);
        translator.add_input(topology_.edge(inputs[index]), topology_.name(inputs[index]), dtype, shape);
        segment.inputs.push_back(inputs[index]);
        ready.insert(inputs[index]);
      }
      if (const Value value = translator.translate(topology_.edge(wire))) {
        ready.insert(wire);
        ranks_[wire] = value.rank();
      }
    });
  }
  for (const Wire output : segment.outputs) {
    const Edge edge = topology_.edge(output);
    const int64_t type = declared_type(edge) != 0 ? declared_type(edge) : float_type_of(*edge.site.node);
    if (ready.contains(output)) attempt(edge.site, [&] { translator.add_output(edge, topology_.name(output), type); });
  }
  if (segment.outputs.empty()) {
    for (const size_t member : segment.members) refuse(member, "nothing reads its results");
  }
  segment.graph->set_origin({});
  segment.graph->erase_dead();
}

bool Partition::attempt(Site site, const std::function<void()>& work) try {
  work();
  return true;
} catch (const std::exception& error) {
  refuse(topology_.position_of(site),
         site.frame == &flow_.main() ? error.what() : format("{}: {}", site.origin(), error.what()));
  return false;
}

void Partition::refuse(size_t node, const std::string& reason) {
  if (refusals_[node].empty()) refusals_[node] = reason;
}

}  // namespace kiln::tensorflow
