// Which ops share a region. Each case also checks the contract of ir/region.h, and the results.
#include <gtest/gtest.h>

#include "base/format.h"
#include "graph_text.h"
#include "lowering_checks.h"
#include "ops/builder.h"
#include "passes/pipeline.h"
#include "runtime/schedule.h"

namespace kiln {
namespace {

const Target kGenerating = generating_target(DType::F32);
const Target kViewing = viewing_target(DType::F32);
const Bindings kSizes{{"n", {6, 6}}};

/// Each step's ops, and the number of its outputs if there are several.
std::string steps(std::string_view text, const Target& target = kGenerating) {
  const std::unique_ptr<Graph> graph = parse_test_graph(text);
  EXPECT_LT(lowering_error(*graph, target, kSizes), 1e-5);
  lower(*graph, target);
  std::vector<std::string> summaries;
  for (const Step& step : Schedule(*graph).steps) {
    summaries.push_back(step.region.summary() + (step.writes.size() > 1 ? format(" -> {}", step.writes.size()) : ""));
  }
  return join(summaries, " | ");
}

TEST(Fusion, ProducerWithTwoUsersIsFusedOnceWithAnExtraOutput) {
  const auto graph = parse_test_graph(R"(
    %x = input "x" f32[n, 4]
    %w = weight "w" f32[4, 4]
    %shared = tanh %x
    %total = reduce %shared axes=(1) combine=add
    %product = matmul %shared, %w
    %y = multiply %product, %total
    output "y" %y)");
  lower(*graph, kGenerating);
  EXPECT_EQ("\n" + to_text(*graph, kTerse), R"(
%0 = input "x" f32[n, 4]
%1, %2 = fused %0 dtype=f32 narrow=() : f32[n, 4], f32[n, 1] {
  %0 = input "" f32[n, 4]
  %1 = tanh %0 : f32[n, 4]
  %2 = reduce %1 axes=(1) combine=add : f32[n, 1]
  output "" %1
  output "" %2
}
%3 = weight "w" f32[4, 4]
%4 = fused %1, %3, %2 dtype=f32 narrow=() : f32[n, 4] {
  %0 = input "" f32[n, 4]
  %1 = input "" f32[4, 4]
  %2 = input "" f32[n, 1]
  %3 = matmul %0, %1 : f32[n, 4]
  %4 = multiply %3, %2 : f32[n, 4]
  output "" %4
}
output "y" %4
)");
}

TEST(Fusion, EpilogueJoinsItsAnchorThroughReshapes) {
  constexpr std::string_view kText = R"(
    %x = input "x" f32[n, 4]
    %w = weight "w" f32[4, 6]
    %b = weight "b" f32[1, 2, 3]
    %product = matmul %x, %w
    %heads = reshape %product shape=[n, 2, 3]
    %biased = add %heads, %b
    %y = gelu %biased tanh=0
    output "biased" %biased
    output "y" %y)";
  EXPECT_EQ(steps(kText), "matmul add gelu -> 2");
  EXPECT_EQ(steps(kText, kViewing), "matmul add gelu -> 2");
}

TEST(Fusion, ResidualJoinsTheLaterAnchorAndMakesNoCycle) {
  EXPECT_EQ(steps(R"(
    %x = input "x" f32[n, 4]
    %w = weight "w" f32[4, 4]
    %first = matmul %x, %w
    %hidden = tanh %first
    %second = matmul %hidden, %w
    %y = add %first, %second
    output "y" %y)"),
            "matmul tanh -> 2 | matmul add");
}

TEST(Fusion, BroadcastOperandIsReadyBeforeTheAnchorThatItJoins) {
  EXPECT_EQ(steps(R"(
    %x = input "x" f32[n, 4]
    %time = input "time" f32[1, 4]
    %w = weight "w" f32[4, 4]
    %big = matmul %x, %w
    %small = matmul %time, %w
    %y = add %big, %small
    output "y" %y)"),
            "matmul | matmul add");
}

TEST(Fusion, NormTakesItsPrologueAndEpilogue) {
  constexpr std::string_view kText = R"(
    %ids = input "ids" i64[n]
    %x = input "x" f32[n, 4]
    %table = weight "table" f32[2, 4]
    %gain = weight "gain" f32[1, 4]
    %rows = gather %table, %ids axis=0
    %sum = add %rows, %x
    %normal = normalize %sum axes=(1) centred=1 epsilon=0.01
    %y = multiply %normal, %gain
    output "y" %y)";
  constexpr std::string_view kNorm =
      "add reduce divide subtract multiply reduce divide add sqrt divide multiply multiply";
  EXPECT_EQ(steps(kText), format("gather {}", kNorm));
  EXPECT_EQ(steps(kText, kViewing), format("gather | {}", kNorm));
}

TEST(Fusion, SquareOfANormStaysWithItsReduce) {
  EXPECT_EQ(steps(R"(
    %x = input "x" f32[n, 4]
    %w = weight "w" f32[4, 4]
    %product = matmul %x, %w
    %y = normalize %product axes=(1) centred=0 epsilon=0.01
    output "y" %y)"),
            "matmul | multiply reduce divide add sqrt divide multiply");
}

TEST(Fusion, ExpensiveWorkIsNotRepeatedUnderABroadcast) {
  const auto under_broadcast = [](std::string_view op) {
    return steps(format(R"(
      %x = input "x" f32[n, 4]
      %gate = input "gate" f32[1, 4]
      %small = {} %gate
      %y = multiply %x, %small
      output "y" %y)",
                        op));
  };
  EXPECT_EQ(under_broadcast("negate"), "negate multiply");
  EXPECT_EQ(under_broadcast("tanh"), "tanh | multiply");
}

TEST(Fusion, MovementIsInlinedOnlyWhereIndicesAreComputed) {
  constexpr std::string_view kText = R"(
    %x = input "x" f32[n, 4]
    %curved = tanh %x
    %turned = transpose %curved permutation=(1, 0)
    %wide = transpose %x permutation=(1, 0)
    %both = concat %turned, %wide axis=0
    %y = negate %both
    output "y" %y)";
  EXPECT_EQ(steps(kText), "tanh transpose transpose concat negate");
  EXPECT_EQ(steps(kText, kViewing), "tanh | transpose transpose concat | negate");
}

TEST(Fusion, ProductReadsBatchAxesThatAreNotTheLeadingOnes) {
  constexpr std::string_view kText = R"(
    %a = input "a" f32[n, 3, 4]
    %b = input "b" f32[5, 3, 4]
    %left = transpose %a permutation=(1, 0, 2)
    %right = transpose %b permutation=(1, 2, 0)
    %y = matmul %left, %right
    output "y" %y)";
  EXPECT_EQ(steps(kText), "transpose transpose matmul");
  EXPECT_EQ(steps(kText, kViewing), "transpose transpose matmul");
}

TEST(Fusion, OperandIsCopiedWhereStridesDoNotSuit) {
  const auto product_of = [](std::string_view permutation, std::string_view right) {
    return steps(format(R"(
      %a = input "a" f32[4, 4, 4]
      %right = {} f32[4, 5]
      %left = transpose %a permutation={}
      %y = matmul %left, %right
      output "y" %y)",
                        right, permutation));
  };
  EXPECT_EQ(product_of("(2, 0, 1)", "input \"b\""), "transpose | matmul");
  EXPECT_EQ(product_of("(1, 0, 2)", "input \"b\""), "transpose matmul");
  EXPECT_EQ(product_of("(1, 0, 2)", "weight \"w\""), "transpose | matmul");
}

TEST(Fusion, ConstantWorkStaysOutside) {
  EXPECT_EQ(steps(R"(
    %x = input "x" f32[n, 4]
    %w = weight "w" f32[4, 4]
    %soft = softmax %w axis=1
    %turned = transpose %soft permutation=(1, 0)
    %y = matmul %x, %turned
    output "y" %y)"),
            "matmul");
}

TEST(Fusion, OutputsThatAreInputsConstantsOrRepeatsAreCopied) {
  EXPECT_EQ(steps(R"(
    %x = input "x" f32[n, 4]
    %w = weight "w" f32[4]
    %y = tanh %x
    %flat = reshape %y shape=[4*n]
    output "same" %x
    output "weight" %w
    output "y" %y
    output "flat" %flat)"),
            "copy | copy | tanh | copy");
}

TEST(Fusion, SizeThatDependsOnDataWaitsForANonZeroThatNothingReads) {
  EXPECT_EQ(steps(R"(
    %mask = input "mask" bool[n]
    %found = nonzero %mask symbol="count"
    %ranks = iota length=[count]
    %y = negate %ranks
    output "y" %y)"),
            "nonzero | negate");
}

TEST(Fusion, DeepGraphsNeedNoDeepRecursion) {
  Graph graph;
  Value x = graph.add_input("x", {DType::F32, {4, 4}});
  for (int layer = 0; layer < 5000; ++layer) x = transpose(x + tanh(x), {1, 0});
  graph.add_output("y", x);
  EXPECT_LT(lowering_error(graph, kGenerating, {}), 1e-5);
}

}  // namespace
}  // namespace kiln
