#include "import/tensorflow/topology.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace kiln::tensorflow {
namespace {

std::string_view without_ref(std::string_view op) { return op.substr(op.starts_with("Ref") ? 3 : 0); }

std::vector<Site> predecessors(const Flow& flow, Site site) {
  std::vector<Site> sites;
  for (size_t index = 0; index < site.node->inputs.size(); ++index) sites.push_back(flow.input(site, index).site);
  for (size_t index = 0; index < site.node->controls.size(); ++index) sites.push_back(flow.control(site, index));
  return sites;
}

/// Depth first. A NextIteration waits until the walk that met it is over.
std::vector<Site> running_order(const Flow& flow, std::vector<Site> roots) {
  std::vector<Site> order;
  std::map<Site, bool> is_done;
  for (size_t next = 0; next < roots.size(); ++next) {
    for (std::vector stack{roots[next]}; !stack.empty();) {
      const Site site = stack.back();
      const auto [state, is_new] = is_done.try_emplace(site, false);
      if (!is_new) {
        if (!std::exchange(state->second, true)) order.push_back(site);
        stack.pop_back();
        continue;
      }
      for (const Site before : predecessors(flow, site)) {
        const auto known = is_done.find(before);
        if (without_ref(site.node->op) == "Merge" && without_ref(before.node->op) == "NextIteration") {
          roots.push_back(before);
        } else if (known == is_done.end()) {
          stack.push_back(before);
        } else if (!known->second) {
          fail("{} depends on itself", before.origin());
        }
      }
    }
  }
  return order;
}

std::string_view loop_name(const NodeDef& enter) { return enter.field("frame_name", kText).value_or(""); }

}  // namespace

bool is_version_1_control(std::string_view op) {
  static const std::set<std::string_view> kOps{"Switch", "_SwitchN",      "Merge",   "Enter",
                                               "Exit",   "NextIteration", "LoopCond"};
  return kOps.contains(without_ref(op));
}

Topology::Topology(const Flow& flow, const Names& output_names) {
  std::vector<Site> roots;
  for (const std::string_view name : output_names) roots.push_back(flow.find(name).site);
  for (const Site site : running_order(flow, std::move(roots))) {
    positions_.emplace(site, nodes.size());
    nodes.push_back({site});
  }
  const auto wire = [&](Edge edge) { return Wire{positions_.at(edge.site), edge.index}; };
  for (size_t position = 0; position < nodes.size(); ++position) {
    Vertex& node = nodes[position];
    for (size_t index = 0; index < node->inputs.size(); ++index)
      node.inputs.push_back(wire(flow.input(node.site, index)));
    for (size_t index = 0; index < node->controls.size(); ++index) {
      node.controls.push_back(positions_.at(flow.control(node.site, index)));
    }
    place(position);
  }
  for (const std::string_view name : output_names) outputs.push_back(wire(flow.find(name)));
}

std::string Topology::name(Wire wire) const {
  const std::string_view node = nodes[wire.node]->name;
  return wire.index == 0 ? std::string(node) : format("{}:{}", node, wire.index);
}

size_t Topology::position_of(Site site) const {
  while (site.frame->call.frame != nullptr) site = site.frame->call;
  return positions_.at(site);
}

std::set<std::string> Topology::guards_on(Wire wire) const {
  const Vertex& node = nodes[wire.node];
  std::set<std::string> guards = node.guards;
  if ((is_switch(node->op) || node->op == "_SwitchN") && node.inputs.size() == 2) {
    guards.insert(format("{} = {}", name(node.inputs[1]), wire.index));
  }
  return guards;
}

void Topology::place(size_t position) {
  Vertex& node = nodes[position];
  const auto follow = [&](const Vertex& before, std::set<std::string> guards) {
    node.guards.merge(guards);
    if (before.loops.size() > node.loops.size()) node.loops = before.loops;
  };
  for (const Wire input : node.inputs) {
    if (input.node < position) follow(nodes[input.node], guards_on(input));
  }
  for (const size_t control : node.controls) follow(nodes[control], nodes[control].guards);

  const std::string_view op = without_ref(node->op);
  if (op == "Enter") {
    node.loops.push_back(&*node);
    node.guards = {format("in {}", loop_name(*node))};
  } else if (op == "Exit" && !node.loops.empty()) {
    node.guards = {format("after {}", loop_name(*node.loops.back()))};
    node.loops.pop_back();
  } else if (op == "Merge" && std::ranges::all_of(node.inputs, [&](Wire input) { return input.node < position; })) {
    // It runs if any input does. The Merges of one condition have the same inputs' guards, and so get the same.
    std::set<std::string> alternatives;
    for (const Wire input : node.inputs) alternatives.insert(join(guards_on(input)));
    node.guards = {format("any of {}", alternatives_.try_emplace(alternatives, alternatives_.size()).first->second)};
  }
}

}  // namespace kiln::tensorflow
