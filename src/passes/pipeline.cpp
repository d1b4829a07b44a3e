#include "passes/pipeline.h"

#include "passes/rewrite.h"

namespace kiln {

void canonicalize(Graph& graph) { rewrite(graph, "fold", {}); }

void lower(Graph& graph, const Target& /*target*/) { dump_after("lower", graph); }

}  // namespace kiln
