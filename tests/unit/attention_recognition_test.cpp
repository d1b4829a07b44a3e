#include "canonical_checks.h"

namespace kiln {
namespace {

constexpr std::string_view kHeads = R"(
  %q = input "q" f32[b, n, 4, 3]
  %k = input "k" f32[b, n, 4, 3]
  %v = input "v" f32[b, n, 4, 3]
  %mask = input "mask" bool[b, 1, 1, n]
  %zero = constant f32[] {0}
  %half = constant f32[] {0.5}
  %never = constant f32[] {-inf}
  %lowest = constant f32[] {-1e30}
  %queries = transpose %q permutation=(0, 2, 1, 3)
  %keys = transpose %k permutation=(0, 2, 3, 1)
  %values = transpose %v permutation=(0, 2, 1, 3)
  %product = matmul %queries, %keys
  %count = iota length=[n]
  %row = reshape %count shape=[1, 1, n, 1]
  %column = reshape %count shape=[1, 1, 1, n]
  %earlier = less_equal %column, %row
)";

/// The nodes, and then the rest of attention over their %scores.
std::string mixing(const std::string& nodes) {
  return nodes + R"(
    %weights = softmax %scores axis=3
    %mixed = matmul %weights, %values
    %y = transpose %mixed permutation=(0, 2, 1, 3)
  )";
}

TEST(FindAttention, ScalesAnywhere) {
  EXPECT_TRUE(canonicalizes(kHeads, mixing(R"(
    %left = multiply %queries, %half
    %right = multiply %half, %keys
    %scaled = matmul %left, %right
    %scores = multiply %scaled, %half
  )"),
                            R"(
    %y = attention %q, %k, %v scale=0.125 causal=0 zero_masked_rows=0
  )"));
}

TEST(FindAttention, GuardAgainstMaskedRows) {
  EXPECT_TRUE(canonicalizes(kHeads, R"(
    %wide = expand %mask shape=[b, 4, n, n]
    %bias = select %wide, %zero, %never
    %scores = add %bias, %product
    %weights = softmax %scores axis=3
    %same = equal %weights, %weights
    %nan = invert %same
    %guarded = select %nan, %zero, %weights
    %mixed = matmul %guarded, %values
    %y = transpose %mixed permutation=(0, 2, 1, 3)
  )",
                            R"(
    %bias = select %mask, %zero, %never
    %y = attention %q, %k, %v, %bias scale=1.0 causal=0 zero_masked_rows=1
  )"));
}

TEST(FindAttention, MaskThatSelects) {
  EXPECT_TRUE(canonicalizes(kHeads, mixing(R"(
    %fill = constant f32[] {-1e9}
    %scores = select %mask, %product, %fill
  )"),
                            R"(
    %bias = select %mask, %zero, %lowest
    %y = attention %q, %k, %v, %bias scale=1.0 causal=0 zero_masked_rows=0
  )"));
}

TEST(FindAttention, TransposedProduct) {
  EXPECT_TRUE(canonicalizes(kHeads, mixing(R"(
    %left = transpose %k permutation=(0, 2, 1, 3)
    %right = transpose %q permutation=(0, 2, 3, 1)
    %swapped = matmul %left, %right
    %scores = transpose %swapped permutation=(0, 1, 3, 2)
  )"),
                            R"(
    %y = attention %q, %k, %v scale=1.0 causal=0 zero_masked_rows=0
  )"));
}

TEST(FindAttention, WeightsMaskedLikeTheScores) {
  for (const std::string masking : {"select %mask, %weights, %zero", "multiply %weights, %factor"}) {
    EXPECT_TRUE(canonicalizes(kHeads, R"(
      %factor = cast %mask dtype=f32
      %scores = select %mask, %product, %lowest
      %weights = softmax %scores axis=3
      %masked = )" + masking + R"(
      %mixed = matmul %masked, %values
      %y = transpose %mixed permutation=(0, 2, 1, 3)
    )",
                              R"(
      %bias = select %mask, %zero, %never
      %y = attention %q, %k, %v, %bias scale=1.0 causal=0 zero_masked_rows=1
    )"));
  }
}

TEST(FindAttention, MildFillIsNoMask) {
  EXPECT_TRUE(is_canonical(kHeads, mixing(R"(
    %scores = select %mask, %product, %half
  )")));
}

TEST(FindAttention, CausalAlone) {
  EXPECT_TRUE(canonicalizes(kHeads, mixing(R"(
    %bias = select %earlier, %zero, %lowest
    %scores = add %product, %bias
  )"),
                            R"(
    %y = attention %q, %k, %v scale=1.0 causal=1 zero_masked_rows=0
  )"));
}

TEST(FindAttention, CausalWithPadding) {
  EXPECT_TRUE(canonicalizes(kHeads, mixing(R"(
    %seen = both %earlier, %mask
    %bias = select %seen, %zero, %never
    %scores = add %product, %bias
  )"),
                            R"(
    %bias = select %mask, %zero, %never
    %y = attention %q, %k, %v, %bias scale=1.0 causal=1 zero_masked_rows=0
  )"));
}

TEST(FindAttention, FiniteMasksLetPaddedRowsSeeLaterKeys) {
  EXPECT_TRUE(is_canonical(kHeads, R"(
    %seen = both %earlier, %mask
    %bias = select %seen, %zero, %lowest
    %y = attention %q, %k, %v, %bias scale=1.0 causal=0 zero_masked_rows=0
  )"));
}

TEST(FindAttention, HeadsMergedIntoTheBatch) {
  EXPECT_TRUE(canonicalizes(kHeads, R"(
    %a = reshape %queries shape=[4*b, n, 3]
    %c = reshape %keys shape=[4*b, 3, n]
    %d = reshape %values shape=[4*b, n, 3]
    %merged = matmul %a, %c
    %split = reshape %merged shape=[b, 4, n, n]
    %bias = select %mask, %zero, %lowest
    %biased = add %split, %bias
    %scores = reshape %biased shape=[4*b, n, n]
    %weights = softmax %scores axis=2
    %mixed = matmul %weights, %d
    %heads = reshape %mixed shape=[b, 4, n, 3]
    %y = transpose %heads permutation=(0, 2, 1, 3)
  )",
                            R"(
    %bias = select %mask, %zero, %lowest
    %y = attention %q, %k, %v, %bias scale=1.0 causal=0 zero_masked_rows=0
  )"));
}

TEST(FindAttention, RepeatedKeyHeads) {
  EXPECT_TRUE(canonicalizes(R"(
    %q = input "q" f32[b, n, 4, 3]
    %k = input "k" f32[b, m, 2, 3]
  )",
                            mixing(R"(
    %queries = transpose %q permutation=(0, 2, 1, 3)
    %shared = transpose %k permutation=(0, 2, 1, 3)
    %single = reshape %shared shape=[b, 2, 1, m, 3]
    %repeated = expand %single shape=[b, 2, 2, m, 3]
    %values = reshape %repeated shape=[b, 4, m, 3]
    %keys = transpose %values permutation=(0, 1, 3, 2)
    %scores = matmul %queries, %keys
  )"),
                            R"(
    %y = attention %q, %k, %k scale=1.0 causal=0 zero_masked_rows=0
  )"));
}

}  // namespace
}  // namespace kiln
