#pragma once

#include "ir/graph.h"

namespace kiln {

/// For a graph that comes from a file. Each node was checked as it was added. This fails unless the whole is what an
/// importer could have made: nothing is lowered yet, bodies are plain, and each symbol has one source.
void check_canonical(const Graph& graph);

}  // namespace kiln
