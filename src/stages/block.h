// A compiled graph that has control nodes. It is the same for every device, and shared between threads.
#pragma once

#include <functional>

#include "ir/custom.h"
#include "runtime/backend.h"
#include "runtime/counts.h"
#include "stages/agenda.h"

namespace kiln {

/// A stage as a back end runs it.
struct FlatProgram {
  std::unique_ptr<Graph> lowered;
  std::unique_ptr<Program> program;
};

using CompileStage = std::function<FlatProgram(std::unique_ptr<Graph> stage)>;

/// One graph or subgraph. Its values lie in numbered slots, of which the first hold its inputs.
struct Block {
  struct Step {
    int number;  ///< Among the steps of all blocks.
    std::vector<Requirement> checks;
    std::vector<std::string> checked_symbols;

    const Node* control = nullptr;
    std::vector<Block> blocks;  ///< One for each of its subgraphs.

    std::optional<CustomNode> custom;

    FlatProgram stage;
    std::vector<std::string> stage_symbols;  ///< Those that are bound before it runs.
    std::vector<Count> counts;               ///< Those that it sets.

    std::vector<int> reads;
    std::vector<int> writes;
    /// For each write, the block's output that it is, if no later step reads it. Otherwise -1.
    std::vector<int> destinations;
    std::vector<int> last_uses;  ///< The slots that are free after it.
  };

  /// A loop's body has no output for its `proceed`. `step_count` numbers the steps.
  Block(const Graph& graph, bool is_loop_body, const IsKnown& is_known_outside, const CompileStage& compile,
        int& step_count);

  /// Visits the steps of nested blocks too, in the order of their numbers.
  void for_each_step(const std::function<void(const Step&)>& visit) const;

  std::vector<Step> steps;
  std::vector<int> outputs;
  int slot_count = 0;
};

}  // namespace kiln
