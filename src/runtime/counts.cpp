#include "runtime/counts.h"

#include <algorithm>

namespace kiln {

std::vector<Count> counts_of(const Graph& graph) {
  std::vector<Count> counts;
  for (const Node* node : graph.nodes()) {
    if (node->op() == Op::NonZero) counts.push_back({node->attributes().text("symbol"), node->input(0).count()});
    if (node->op() == Op::Fused) std::ranges::move(counts_of(*node->body()), std::back_inserter(counts));
  }
  return counts;
}

void bound_counts(std::span<const Count> counts, Bindings& sizes) {
  for (const auto& [symbol, limit] : counts) sizes[symbol] = {0, std::max<int64_t>(limit.range(sizes).high, 0)};
}

}  // namespace kiln
