#pragma once

#include <unordered_map>
#include <vector>

#include "ir/target.h"

namespace kiln {

/// A graph cut into the regions of ir/region.h.
struct Partition {
  /// The region that computes each value for all the others, which read it from memory. A value with no home is
  /// evaluated inside each region that uses it. Regions are numbered so that each reads only from earlier ones.
  std::unordered_map<Value, int> homes;
  int region_count = 0;
};

/// `order` is the graph's run order. It holds no composites but those that the target claims.
Partition partition(const Graph& graph, const std::vector<const Node*>& order, const Target& target);

}  // namespace kiln
