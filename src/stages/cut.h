// Back ends run flat graphs. A graph with control nodes is cut at them, into as few flat stages as its order allows.
#pragma once

#include "ir/graph.h"
#include "stages/agenda.h"

namespace kiln {

/// A stage, a control node, or at the very end neither.
struct Piece {
  std::vector<Requirement> checks;  ///< Those whose last symbol has just been set. They come first.
  std::unique_ptr<Graph> stage;
  const Node* control = nullptr;
  Values reads;   ///< Values of the graph that was cut, one for each input of the piece.
  Values writes;  ///< Likewise for each output.
};

bool has_control(const Graph& graph);

/// The pieces that compute `outputs`, and set every symbol that the graph sets, in the order in which they run.
/// `is_known` speaks of when the graph starts.
std::vector<Piece> cut(const Graph& graph, const Values& outputs, const IsKnown& is_known);

}  // namespace kiln
