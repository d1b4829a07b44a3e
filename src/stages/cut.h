// Back ends run flat graphs. A graph with control nodes is cut at them, into as few flat stages as its order allows.
#pragma once

#include "ir/graph.h"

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

/// The pieces that compute `outputs`, and set every symbol that the graph sets, in the order in which they run. `known`
/// names the symbols that are bound when the graph starts.
std::vector<Piece> cut(const Graph& graph, const Values& outputs, std::set<std::string> known);

}  // namespace kiln
