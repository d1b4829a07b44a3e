#include "passes/pipeline.h"

#include "passes/fusion.h"
#include "passes/lowering.h"
#include "passes/rewrite.h"

namespace kiln {

void canonicalize(Graph& graph) { rewrite(graph, "fold", {}); }

void lower(Graph& graph, const Target& target) {
  specialize(graph, target);
  fuse(graph, target);
}

}  // namespace kiln
