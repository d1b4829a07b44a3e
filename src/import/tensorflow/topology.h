// The part of a main graph that its outputs need, and how TensorFlow 1's loops and branches divide it.
#pragma once

#include <set>

#include "import/tensorflow/flow.h"

namespace kiln::tensorflow {

/// One result of a node of a Topology.
struct Wire {
  size_t node;
  size_t index = 0;

  auto operator<=>(const Wire&) const = default;  // NOLINT(modernize-use-nullptr): its 0 is no pointer.
};

/// Whether it only orders or checks other nodes. An engine drops these, as TF-TRT does.
inline bool is_inert(std::string_view op) { return op == "NoOp" || op == "Assert"; }
/// Switch, Merge, Enter and their like.
bool is_version_1_control(std::string_view op);

struct Topology {
  struct Vertex {
    Site site;
    std::vector<Wire> inputs;
    std::vector<size_t> controls;
    /// The branches that must be taken for it to run. An op with one input from a branch that is not taken gives no
    /// results at all, so only nodes that agree in these may become one.
    std::set<std::string> guards;
    std::vector<const NodeDef*> loops;  ///< An Enter of each loop around it, from the outermost.

    const NodeDef& operator*() const { return *site.node; }
    const NodeDef* operator->() const { return site.node; }
  };

  /// Each follows what it reads, but for the NextIteration that closes a loop.
  std::vector<Vertex> nodes;
  std::vector<Wire> outputs;

  Topology(const Flow& flow, const Names& output_names);

  Edge edge(Wire wire) const { return {nodes[wire.node].site, wire.index}; }
  /// "node", or "node:1"
  std::string name(Wire wire) const;
  /// The node of the main graph that is this one, or whose function holds it.
  size_t position_of(Site site) const;

 private:
  void place(size_t position);
  std::set<std::string> guards_on(Wire wire) const;

  std::map<Site, size_t> positions_;
  std::map<std::set<std::string>, size_t> alternatives_;  ///< A number for each choice of guards that a Merge joins.
};

}  // namespace kiln::tensorflow
