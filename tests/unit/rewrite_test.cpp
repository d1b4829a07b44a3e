#include "passes/rewrite.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "graph_text.h"
#include "ops/builder.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

constexpr std::string_view kGraph = R"(
  %x = input "x" f32[4]
  %a = sin %x from "wave" "Sin"
  %b = cos %x
  %y = add %a, %b
  output "y" %y
)";

Rewrite turning(Op from, Op to) {
  return [=](const Node& node) { return node.op() == from ? std::optional(unary(to, node.input(0))) : std::nullopt; };
}

TEST(Rewrite, NewNodesKeepTheOrigin) {
  const std::unique_ptr<Graph> graph = parse_test_graph(kGraph);
  EXPECT_TRUE(rewrite(*graph, "test", {turning(Op::Sin, Op::Exp)}));
  EXPECT_EQ(graph->output_values()[0].producer().input(0).producer().origin().name, "wave");
  EXPECT_FALSE(rewrite(*graph, "test", {turning(Op::Sin, Op::Exp)}));
}

TEST(Rewrite, UsersAreFoldedAgain) {
  const std::unique_ptr<Graph> graph = parse_test_graph(kGraph);
  const auto to_ones = [](const Node& node) -> std::optional<Value> {
    if (node.op() != Op::Sin && node.op() != Op::Cos) return std::nullopt;
    return expand(scalar(node.graph(), 1, DType::F32), {4});
  };
  rewrite(*graph, "test", {to_ones});
  EXPECT_EQ(known_scalar(graph->output_values()[0]), 2);
  EXPECT_TRUE(graph->inputs()[0].users().empty());
}

TEST(Rewrite, RewritesThatUndoEachOtherFail) {
  const std::unique_ptr<Graph> graph = parse_test_graph(kGraph);
  EXPECT_THROW(rewrite(*graph, "test", {turning(Op::Sin, Op::Exp), turning(Op::Exp, Op::Sin)}), Failure);
}

TEST(Rewrite, TransposesCancelAlongThousandsOfResidualBlocks) {
  constexpr int kBlocks = 2000;
  Graph graph;
  Value x = graph.add_input("x", {DType::F32, {Size::symbol("batch"), 4, 5, 6}});
  for (int block = 0; block < kBlocks; ++block) {
    const Value pooled = pool(Op::Maximum, transpose(x, {0, 2, 3, 1}), {1, 1}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}});
    x = tanh(x + transpose(pooled, {0, 3, 1, 2}));
  }
  graph.add_output("y", x);
  canonicalize(graph);
  EXPECT_EQ(std::ranges::count(graph.nodes(), Op::Transpose, &Node::op), 2);
}

}  // namespace
}  // namespace kiln
