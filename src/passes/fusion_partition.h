#pragma once

#include <unordered_map>
#include <vector>

#include "ir/target.h"
#include "passes/fusion_order.h"

namespace kiln {

/// A graph cut into the regions of ir/region.h.
struct Partition {
  /// The region that computes each value for all the others, which read it from memory. A value with no home is
  /// evaluated inside each region that uses it. Regions are numbered so that each reads only from earlier ones.
  std::unordered_map<Value, int> homes;
  int region_count = 0;
};

/// `graph` holds no composites but those that the target claims.
Partition partition(const Graph& graph, const RunOrder& order, const Target& target);

}  // namespace kiln
