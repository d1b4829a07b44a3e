// The sizes that a flat graph finds as it runs. Memory is sized for their limits.
#pragma once

#include "ir/graph.h"

namespace kiln {

/// A NonZero's symbol, and the length of its operand.
struct Count {
  std::string symbol;
  Size limit;
};

/// Those of a canonical or a lowered graph, in the order in which they are found.
std::vector<Count> counts_of(const Graph& graph);
/// Binds each count to the range that it can take.
void bound_counts(std::span<const Count> counts, Bindings& sizes);

}  // namespace kiln
