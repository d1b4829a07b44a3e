#include "import/tensorflow/switches.h"

#include <algorithm>

#include "import/tensorflow/topology.h"

namespace kiln::tensorflow {

void settle_switches(Model& model, const Names& outputs, const Names& fed) {
  const Flow flow(model);
  const Topology topology(flow, outputs);
  // An identity has no second result to stand for a Merge's or, among the outputs, for a Switch's.
  const auto is_second = [](Wire wire) { return wire.index > 0; };
  const auto reads_choice = [&](const Topology::Vertex& vertex) {
    return std::ranges::any_of(
        vertex.inputs, [&](Wire input) { return is_second(input) && topology.nodes[input.node]->op == "Merge"; });
  };
  const auto is_control = [&](Wire output) {
    return is_second(output) && is_version_1_control(topology.nodes[output.node]->op);
  };
  if (std::ranges::any_of(topology.nodes, reads_choice) || std::ranges::any_of(topology.outputs, is_control)) return;

  std::vector<std::optional<bool>> truths(topology.nodes.size());
  std::map<size_t, size_t> taken;  // The live result of each Switch that is settled.
  std::vector<bool> is_dead(topology.nodes.size());
  const auto carries_nothing = [&](Wire wire) {
    return is_dead[wire.node] || (taken.contains(wire.node) && taken[wire.node] != wire.index);
  };

  for (size_t position = 0; position < topology.nodes.size(); ++position) {
    const auto& [site, inputs, controls, guards, loops] = topology.nodes[position];
    NodeDef& node = model.main.nodes[model.main.positions.at(site.node->name)];
    Names live;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (carries_nothing(inputs[index])) continue;
      if (taken.contains(inputs[index].node)) node.inputs[index] = topology.nodes[inputs[index].node]->name;
      live.push_back(node.inputs[index]);
    }
    const auto become_identity = [&] {
      node.op = "Identity";
      node.inputs = {live.front()};
      std::erase_if(node.attributes,
                    [](const auto& entry) { return entry.first == "N" || entry.first == "_output_shapes"; });
    };
    if (node.op == "Merge") {
      is_dead[position] = live.empty();
      if (live.size() == 1) become_identity();
      continue;
    }
    is_dead[position] =
        live.size() < inputs.size() || std::ranges::any_of(controls, [&](size_t other) { return is_dead[other]; });
    if (is_dead[position] || std::ranges::contains(fed, node.name)) continue;
    if (node.op == "Switch" && inputs.size() == 2 && truths[inputs[1].node]) {
      taken[position] = *truths[inputs[1].node] ? 1 : 0;
      become_identity();
    }
    if (node.op == "Const" && node.number("dtype", kType) == type_number(DType::Bool)) {
      const Tensor elements = parse_tensor(node.field("value", kTensor).value_or(""), nullptr).elements;
      if (elements.count() == 1) truths[position] = elements.integer(0) != 0;
    } else if (is_identity(node.op) && node.inputs.size() == 1) {
      truths[position] = truths[inputs.front().node];
    }
  }
}

}  // namespace kiln::tensorflow
