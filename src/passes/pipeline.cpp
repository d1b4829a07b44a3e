#include "passes/pipeline.h"

#include "eval/folding_limit.h"
#include "passes/canonical.h"
#include "passes/fusion.h"
#include "passes/lowering.h"
#include "passes/packing.h"

namespace kiln {
namespace {

Rewrites operator+(Rewrites first, const Rewrites& second) {
  first.append_range(second);
  return first;
}

}  // namespace

void canonicalize(Graph& graph) {
  for (Node* node : graph.nodes()) {
    Subgraphs subgraphs;
    for (const auto& subgraph : node->subgraphs()) {
      std::unique_ptr<Graph> copy = subgraph->clone();
      canonicalize(*copy);
      subgraphs.push_back(std::move(copy));
    }
    Graph::set_subgraphs(*node, std::move(subgraphs));
  }
  const Rewrites basic = arithmetic_rewrites() + movement_rewrites() + broadcast_rewrites() + index_rewrites();
  const Rewrites all = basic + reshape_rewrites() + attention_operand_rewrites();
  rewrite(graph, "simplify", basic);
  rewrite(graph, "recognize", basic + composite_rewrites() + attention_rewrites());
  rewrite(graph, "unmerge", all + composite_rewrites() + attention_rewrites());
  skip_unread_rows(graph);
  propagate_layouts(graph);
  rewrite(graph, "simplify", all);
  fold_affine_steps(graph);
  merge_projections(graph);
  rewrite(graph, "simplify", all);
  dump_after("canonicalize", graph);
}

void lower(Graph& graph, const Target& target) {
  Target counted = target;
  pack_tokens(graph, counted);
  specialize(graph, counted);
  fuse(graph, counted);
  check_folding(graph.nodes());
}

}  // namespace kiln
