#include "passes/lowering.h"

#include <algorithm>

#include "ops/builder.h"
#include "passes/lowering_norms.h"
#include "passes/lowering_products.h"
#include "passes/lowering_reductions.h"
#include "passes/lowering_windows.h"
#include "passes/quantized.h"
#include "passes/rewrite.h"

namespace kiln {
namespace {

std::optional<Value> inline_unclaimed(const Node& node, const Target& target) {
  if (class_of(node.op()) != OpClass::Composite || node.output().is_constant()) return std::nullopt;
  if (target.claims && target.claims(node)) return std::nullopt;
  return inline_body(node.graph(), *node.body(), node.inputs()).front();
}

}  // namespace

int64_t at_optimum(const Size& size, const Target& target, int64_t unknown) {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  Bindings sizes = target.optimum;
  for (const std::string& symbol : symbols) sizes.emplace(symbol, Range{unknown, unknown});
  return std::clamp<int64_t>(size.range(sizes).high, 1, Size::kLargest);
}

void inline_composites(Graph& graph, const Target& target) {
  rewrite(graph, "inline", {[&](const Node& node) { return inline_unclaimed(node, target); }});
}

void specialize(Graph& graph, const Target& target) {
  const auto with_target = [&](std::optional<Value> (*rule)(const Node&, const Target&)) -> Rewrite {
    return
        [rule, &target](const Node& node) { return node.output().is_constant() ? std::nullopt : rule(node, target); };
  };
  if (target.computes_indices) {
    rewrite(graph, "products",
            {with_target(conv_to_product), with_target(conv_transpose_to_conv), with_target(fold_strides),
             with_target(fold_taps), with_target(outer_product_to_multiply), with_target(pad_depth)});
  }
  if (target.vectorises_channels) {
    rewrite(graph, "windows", {with_target(conv_transpose_to_conv), with_target(window_to_slices)});
  }
  lower_quantization(graph, target);
  if (target.vectorises_channels) {
    rewrite(graph, "thin-products", {with_target(repeat_channels), with_target(thin_product_to_sum)});
  }
  fold_norms_into_products(graph, target);
  rewrite(graph, "split-norms", {with_target(split_long_normalize)});
  inline_composites(graph, target);
  rewrite(graph, "split-reductions", {with_target(split_long_reduce)});
}

}  // namespace kiln
