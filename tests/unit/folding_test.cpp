#include "canonical_checks.h"

namespace kiln {
namespace {

constexpr std::string_view kLayer = R"(
  %x = input "x" f32[b, n, 4]
  %w = weight "w" f32[4, 4]
  %u = weight "u" f32[4, 4]
  %shift = weight "shift" f32[1, 1, 4]
  %scale = weight "scale" f32[1, 1, 4]
)";

TEST(Affine, BatchNormFoldsIntoTheFilter) {
  EXPECT_TRUE(canonicalizes(kLayer, R"(
    %filter = weight "filter" f32[4, 1, 4]
    %c = conv %x, %filter strides=(1) dilations=(1) before=[0] after=[0] groups=1
    %centred = subtract %c, %shift
    %scaled = multiply %centred, %scale
    %y = add %scaled, %shift
  )",
                            R"(
    %filter = weight "filter" f32[4, 1, 4]
    %column = reshape %scale shape=[4, 1, 1]
    %folded = multiply %filter, %column
    %c = conv %x, %folded strides=(1) dilations=(1) before=[0] after=[0] groups=1
    %back = negate %shift
    %scaled = multiply %back, %scale
    %bias = add %scaled, %shift
    %y = add %c, %bias
  )"));
}

TEST(Affine, InstanceNormIgnoresABias) {
  EXPECT_TRUE(canonicalizes(kLayer, R"(
    %biased = add %x, %shift
    %y = normalize %biased axes=(1) epsilon=0.1 centred=1
  )",
                            R"(
    %y = normalize %x axes=(1) epsilon=0.1 centred=1
  )"));
}

TEST(Affine, LayerNormNeedsItsBias) {
  EXPECT_TRUE(is_canonical(kLayer, R"(
    %biased = add %x, %shift
    %y = normalize %biased axes=(2) epsilon=0.1 centred=1
  )"));
}

TEST(Affine, AProductWithOtherUsersIsNotScaled) {
  EXPECT_TRUE(is_canonical(kLayer, R"(
    %p = matmul %x, %w
    %scaled = multiply %p, %scale
    %y = add %scaled, %p
  )"));
}

TEST(Affine, StepsBeforeRoundingStayExact) {
  EXPECT_TRUE(is_canonical(kLayer, R"(
    %p = matmul %x, %w
    %scaled = divide %p, %scale
    %shifted = add %scaled, %shift
    %y = round %shifted
  )"));
}

TEST(Projections, SiblingsMergeWithTheirBiases) {
  EXPECT_TRUE(canonicalizes(kLayer, R"(
    %p = matmul %x, %w
    %first = add %p, %shift
    %second = matmul %x, %u
    %y = concat %first, %second axis=1
  )",
                            R"(
    %both = concat %w, %u axis=1
    %p = matmul %x, %both
    %vector = reshape %shift shape=[4]
    %zeros = constant f32[4] {0, 0, 0, 0}
    %biases = concat %vector, %zeros axis=0
    %row = reshape %biases shape=[1, 1, 8]
    %all = add %p, %row
    %first = slice %all starts=[0, 0, 0] steps=(1, 1, 1) shape=[b, n, 4]
    %second = slice %all starts=[0, 0, 4] steps=(1, 1, 1) shape=[b, n, 4]
    %y = concat %first, %second axis=1
  )"));
}

TEST(Projections, WithEpiloguesOfTheirOwnStayApart) {
  EXPECT_TRUE(is_canonical(kLayer, R"(
    %p = matmul %x, %w
    %gate = tanh %p
    %up = matmul %x, %u
    %y = multiply %gate, %up
  )"));
}

TEST(Rows, OnlyTheTokenThatIsReadIsComputed) {
  EXPECT_TRUE(canonicalizes(kLayer, R"(
    %heads = reshape %x shape=[b, n, 2, 2]
    %mixed = attention %heads, %heads, %heads scale=1.0 causal=0 zero_masked_rows=0
    %flat = reshape %mixed shape=[b, n, 4]
    %p = matmul %flat, %w
    %sum = add %p, %x
    %normal = normalize %sum axes=(2) epsilon=0.1 centred=1
    %y = slice %normal starts=[0, 0, 0] steps=(1, 1, 1) shape=[b, 1, 4]
  )",
                            R"(
    %heads = reshape %x shape=[b, n, 2, 2]
    %query = slice %heads starts=[0, 0, 0, 0] steps=(1, 1, 1, 1) shape=[b, 1, 2, 2]
    %mixed = attention %query, %heads, %heads scale=1.0 causal=0 zero_masked_rows=0
    %flat = reshape %mixed shape=[b, 1, 4]
    %p = matmul %flat, %w
    %token = slice %x starts=[0, 0, 0] steps=(1, 1, 1) shape=[b, 1, 4]
    %sum = add %p, %token
    %y = normalize %sum axes=(2) epsilon=0.1 centred=1
  )"));
}

TEST(Rows, TheLastCausalQuerySeesEveryKey) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, n, 2, 2]
  )",
                            R"(
    %all = attention %x, %x, %x scale=1.0 causal=1 zero_masked_rows=0
    %y = slice %all starts=[0, n - 1, 0, 0] steps=(1, 1, 1, 1) shape=[b, 1, 2, 2]
  )",
                            R"(
    %query = slice %x starts=[0, n - 1, 0, 0] steps=(1, 1, 1, 1) shape=[b, 1, 2, 2]
    %y = attention %query, %x, %x scale=1.0 causal=0 zero_masked_rows=0
  )"));
}

TEST(Rows, ASliceAcrossANormStaysAfterIt) {
  EXPECT_TRUE(is_canonical(kLayer, R"(
    %p = matmul %x, %w
    %normal = softmax %p axis=2
    %y = slice %normal starts=[0, 0, 1] steps=(1, 1, 1) shape=[b, n, 2]
  )"));
}

}  // namespace
}  // namespace kiln
