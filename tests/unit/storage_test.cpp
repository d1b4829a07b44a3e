// Which values cross the boundaries of regions in 16 bits.
#include <gtest/gtest.h>

#include "base/format.h"
#include "graph_text.h"
#include "lowering_checks.h"

namespace kiln {
namespace {

std::string stored_steps(std::string_view text, DType storage = DType::F16) {
  const std::unique_ptr<Graph> graph = parse_test_graph(text);
  EXPECT_LT(lowering_error(*graph, generating_target(storage), {{"n", {6, 6}}}), 1e-2);
  return lowered_steps(*graph, generating_target(storage));
}

TEST(Storage, ProductsAndActivationsAreNarrowButNotInputsOutputsOrBiases) {
  EXPECT_EQ(stored_steps(R"(
    %x = input "x" f32[n, 8]
    %w = weight "w" f32[8, 8]
    %b = weight "b" f32[1, 8]
    %first = matmul %x, %w
    %hidden = add %first, %b
    %second = matmul %hidden, %w
    %y = add %second, %hidden
    output "y" %y)",
                         DType::BF16),
            R"(
(f32) copy -> (bf16)
(bf16 bf16 f32) matmul add -> (bf16)
(bf16 bf16) matmul add -> (f32)
)");
}

TEST(Storage, ValueWantedBothWaysIsWrittenTwice) {
  EXPECT_EQ(stored_steps(R"(
    %x = input "x" f32[n, 8]
    %w = weight "w" f32[8, 8]
    %hidden = tanh %x
    %y = matmul %hidden, %w
    output "hidden" %hidden
    output "y" %y)"),
            R"(
(f32) tanh -> (f16 f32)
(f16 f16) matmul -> (f32)
)");
}

TEST(Storage, NativeHalvesAreReadAsTheyAre) {
  constexpr std::string_view kText = R"(
    %x = input "x" f16[n, 8]
    %w = weight "w" f16[8, 8]
    %wide_x = cast %x dtype=f32
    %wide_w = cast %w dtype=f32
    %product = matmul %wide_x, %wide_w
    %y = cast %product dtype=f16
    output "y" %y)";
  EXPECT_EQ(stored_steps(kText), "\n(f16 f16) matmul cast -> (f16)\n");
  EXPECT_EQ(stored_steps(kText, DType::F32), "\n(f16) cast -> (f32)\n(f32 f32) matmul cast -> (f16)\n");
}

TEST(Storage, MaskedScoresStayWide) {
  for (const std::string_view mask : {"-1e12", "-10000"}) {
    EXPECT_EQ(stored_steps(format(R"(
      %x = input "x" f32[n, 8]
      %w = weight "w" f32[8, 8]
      %mask = constant f32[] {{{}}}
      %scores = matmul %x, %w
      %masked = add %scores, %mask
      %weights = softmax %masked axis=1
      %y = matmul %weights, %w
      output "y" %y)",
                                  mask)),
              R"(
(f32) copy -> (f16)
(f16 f16) matmul add -> (f32)
(f32) reduce subtract exp reduce divide multiply -> (f16)
(f16 f16) matmul -> (f32)
)");
  }
}

TEST(Storage, SquaresAndStatisticsStayWide) {
  EXPECT_EQ(stored_steps(R"(
    %x = input "x" f32[n, 8]
    %w = weight "w" f32[8, 8]
    %large = constant f32[] {1000}
    %product = matmul %x, %w
    %scaled = multiply %product, %large
    %square = multiply %scaled, %scaled
    %rows = reduce %square axes=(1) combine=add
    %columns = reduce %square axes=(0) combine=add
    %y = divide %rows, %columns
    output "y" %y)"),
            R"(
(f32) copy -> (f16)
(f16 f16) matmul multiply multiply -> (f32)
(f32) reduce -> (f32)
(f32 f32) reduce divide -> (f32)
)");
}

TEST(Storage, AnglesFromPositionsStayWide) {
  EXPECT_EQ(stored_steps(R"(
    %positions = input "positions" i64[n, 2]
    %frequencies = weight "frequencies" f32[2, 8]
    %real = cast %positions dtype=f32
    %angles = matmul %real, %frequencies
    %turned = transpose %angles permutation=(1, 0)
    %y = sin %turned
    output "y" %y)"),
            R"(
(i64) cast -> (f32)
(f32 f32) matmul -> (f32)
(f32) transpose sin -> (f32)
)");
}

TEST(Storage, LogSpectrogramStaysWide) {
  EXPECT_EQ(stored_steps(R"(
    %frames = input "frames" f32[n, 16]
    %filters = weight "filters" f32[16, 8]
    %w = weight "w" f32[8, 8]
    %floor = constant f32[] {1e-10}
    %bins = matmul %frames, %filters
    %power = multiply %bins, %bins
    %floored = maximum %power, %floor
    %level = log %floored
    %y = matmul %level, %w
    output "y" %y)"),
            "\n(f32 f32) matmul multiply maximum log -> (f16)\n(f16 f16) matmul -> (f32)\n");
}

TEST(Storage, ProductStaysWideIfItsWeightsDoNotFit) {
  const auto scaled_by = [](std::string_view scale, DType storage) {
    return stored_steps(format(R"(
      %x = input "x" f32[n, 8]
      %w = weight "w" f32[8, 8]
      %scale = constant f32[] {{{}}}
      %scaled = multiply %w, %scale
      %y = matmul %x, %scaled
      output "y" %y)",
                               scale),
                        storage);
  };
  EXPECT_EQ(scaled_by("1e6", DType::F16), "\n(f32 f32) matmul -> (f32)\n");
  EXPECT_EQ(scaled_by("1e-7", DType::F16), "\n(f32 f32) matmul -> (f32)\n");
  EXPECT_EQ(scaled_by("1e6", DType::BF16), "\n(f32) copy -> (bf16)\n(bf16 bf16) matmul -> (f32)\n");
}

TEST(Storage, OnlyBigTablesAreNarrow) {
  EXPECT_EQ(stored_steps(R"(
    %ids = input "ids" i64[n]
    %big = weight "big" f32[8192, 8]
    %small = weight "small" f32[2, 8]
    %words = gather %big, %ids axis=0
    %kinds = gather %small, %ids axis=0
    %y = add %words, %kinds
    output "y" %y)"),
            "\n(f16 i64 f32) gather gather add -> (f32)\n");
}

TEST(Storage, AttentionTakesAWideBias) {
  EXPECT_EQ(stored_steps(R"(
    %x = input "x" f32[1, n, 2, 8]
    %w = weight "w" f32[8, 8]
    %mask = input "mask" f32[1, 1, 1, n]
    %q = matmul %x, %w
    %y = attention %q, %q, %q, %mask scale=0.5 causal=0 zero_masked_rows=0
    output "y" %y)"),
            R"(
(f32) copy -> (f16)
(f16 f16) matmul -> (f16)
(f16 f32) attention -> (f32)
)");
}

}  // namespace
}  // namespace kiln
