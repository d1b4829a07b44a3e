#include "passes/lowering.h"

#include "ops/builder.h"
#include "passes/lowering_reductions.h"
#include "passes/rewrite.h"

namespace kiln {
namespace {

std::optional<Value> inline_unclaimed(const Node& node, const Target& target) {
  if (class_of(node.op()) != OpClass::Composite || node.output().is_constant()) return std::nullopt;
  if (target.claims && target.claims(node)) return std::nullopt;
  return inline_body(node.graph(), *node.body(), node.inputs()).front();
}

}  // namespace

void specialize(Graph& graph, const Target& target) {
  const auto with_target = [&](std::optional<Value> (*rule)(const Node&, const Target&)) -> Rewrite {
    return [rule, &target](const Node& node) { return rule(node, target); };
  };
  rewrite(graph, "split-norms", {with_target(split_long_normalize)});
  rewrite(graph, "inline", {with_target(inline_unclaimed)});
  rewrite(graph, "split-reductions", {with_target(split_long_reduce)});
}

}  // namespace kiln
