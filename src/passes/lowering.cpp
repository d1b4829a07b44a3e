#include "passes/lowering.h"

#include <algorithm>

#include "ops/builder.h"
#include "passes/lowering_products.h"
#include "passes/lowering_reductions.h"
#include "passes/rewrite.h"

namespace kiln {
namespace {

/// Stands for a symbol that has no optimum.
constexpr int64_t kUnknownSize = 64;

std::optional<Value> inline_unclaimed(const Node& node, const Target& target) {
  if (class_of(node.op()) != OpClass::Composite) return std::nullopt;
  if (target.claims && target.claims(node)) return std::nullopt;
  return inline_body(node.graph(), *node.body(), node.inputs()).front();
}

}  // namespace

int64_t at_optimum(const Size& size, const Target& target) {
  const Size known = size.substitute([&](const std::string& name) {
    const auto optimum = target.optimum.find(name);
    return optimum == target.optimum.end() ? kUnknownSize : optimum->second.high;
  });
  return std::max<int64_t>(known.constant(), 1);
}

void specialize(Graph& graph, const Target& target) {
  const auto with_target = [&](std::optional<Value> (*rule)(const Node&, const Target&)) -> Rewrite {
    return
        [rule, &target](const Node& node) { return node.output().is_constant() ? std::nullopt : rule(node, target); };
  };
  if (target.computes_indices) {
    rewrite(graph, "products",
            {with_target(conv_to_product), with_target(conv_transpose_to_product), with_target(fold_strides),
             with_target(fold_taps), with_target(outer_product_to_multiply), with_target(pad_depth)});
  }
  rewrite(graph, "split-norms", {with_target(split_long_normalize)});
  rewrite(graph, "inline", {with_target(inline_unclaimed)});
  rewrite(graph, "split-reductions", {with_target(split_long_reduce)});
}

}  // namespace kiln
