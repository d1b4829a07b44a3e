#pragma once

#include "ir/graph.h"

namespace kiln {

/// A graph of smooth functions whose values stay near 1, so that one tolerance serves for all.
std::unique_ptr<Graph> random_graph(unsigned seed);

inline const Bindings kLargestSizes{{"batch", {2, 2}}, {"length", {5, 5}}};
inline const Bindings kSmallestSizes{{"batch", {1, 1}}, {"length", {2, 2}}};

}  // namespace kiln
