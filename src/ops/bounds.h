// Comparisons of sizes that look inside atoms and use what a graph already requires. What they settle leaves no min or
// max behind, so that sizes which an exporter computes in two ways still come out equal.
#pragma once

#include "ir/graph.h"

namespace kiln {

/// Whether a <= b in every valid run. False also where it could not be shown.
bool never_above(const Graph& graph, const Size& a, const Size& b);
Size smaller(const Graph& graph, const Size& a, const Size& b);
Size larger(const Graph& graph, const Size& a, const Size& b);

}  // namespace kiln
