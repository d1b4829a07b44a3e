#include "canonical_checks.h"

namespace kiln {
namespace {

constexpr std::string_view kImage = R"(
  %x = input "x" f32[b, n, m, 4]
)";

TEST(Layout, CancelsThroughResidualsAndGates) {
  EXPECT_TRUE(canonicalizes(kImage, R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %pooled = reduce %first axes=(2, 3) combine=maximum
    %gated = multiply %first, %pooled
    %last = add %gated, %first
    %y = transpose %last permutation=(0, 2, 3, 1)
  )",
                            R"(
    %pooled = reduce %x axes=(1, 2) combine=maximum
    %gated = multiply %x, %pooled
    %y = add %gated, %x
  )"));
}

TEST(Layout, CancelsThroughMovement) {
  EXPECT_TRUE(canonicalizes(kImage, R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %one = constant f32[] {1}
    %part = slice %first starts=[0, 1, 0, 0] steps=(1, 2, 1, 1) shape=[b, 2, n, m]
    %both = concat %part, %first axis=1
    %padded = pad %both, %one before=[0, 0, 1, 0] after=[0, 0, 0, 2]
    %rows = constant i64[3] {0, 0, 1}
    %last = gather %padded, %rows axis=2
    %y = transpose %last permutation=(0, 2, 3, 1)
  )",
                            R"(
    %one = constant f32[] {1}
    %part = slice %x starts=[0, 0, 0, 1] steps=(1, 1, 1, 2) shape=[b, n, m, 2]
    %both = concat %part, %x axis=3
    %padded = pad %both, %one before=[0, 1, 0, 0] after=[0, 0, 2, 0]
    %rows = constant i64[3] {0, 0, 1}
    %y = gather %padded, %rows axis=1
  )"));
}

TEST(Layout, CancelsThroughNormsAndSoftmax) {
  EXPECT_TRUE(canonicalizes(kImage, R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %normal = normalize %first axes=(2, 3) epsilon=0.1 centred=1
    %last = softmax %normal axis=1
    %y = transpose %last permutation=(0, 2, 3, 1)
  )",
                            R"(
    %normal = normalize %x axes=(1, 2) epsilon=0.1 centred=1
    %y = softmax %normal axis=3
  )"));
}

TEST(Layout, CancelsThroughGroupNorm) {
  EXPECT_TRUE(canonicalizes(kImage, R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %groups = reshape %first shape=[b, 2, 2*n*m]
    %normal = normalize %groups axes=(2) epsilon=0.1 centred=1
    %last = reshape %normal shape=[b, 4, n, m]
    %y = transpose %last permutation=(0, 2, 3, 1)
  )",
                            R"(
    %groups = reshape %x shape=[b, n, m, 2, 2]
    %normal = normalize %groups axes=(1, 2, 4) epsilon=0.1 centred=1
    %y = reshape %normal shape=[b, n, m, 4]
  )"));
}

TEST(Layout, CancelsThroughNearestUpsampling) {
  EXPECT_TRUE(canonicalizes(kImage, R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %cells = reshape %first shape=[b, 4, n, 1, m, 1]
    %blocks = expand %cells shape=[b, 4, n, 2, m, 2]
    %last = reshape %blocks shape=[b, 4, 2*n, 2*m]
    %y = transpose %last permutation=(0, 2, 3, 1)
  )",
                            R"(
    %cells = reshape %x shape=[b, n, 1, m, 1, 4]
    %blocks = expand %cells shape=[b, n, 2, m, 2, 4]
    %y = reshape %blocks shape=[b, 2*n, 2*m, 4]
  )"));
}

TEST(Layout, ChannelShuffleMovesOnlyChannels) {
  EXPECT_TRUE(canonicalizes(kImage, R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %groups = reshape %first shape=[b, 2, 2, n, m]
    %swapped = transpose %groups permutation=(0, 2, 1, 3, 4)
    %shuffled = reshape %swapped shape=[b, 4, n, m]
    %last = slice %shuffled starts=[0, 1, 0, 0] steps=(1, 1, 1, 1) shape=[b, 3, n, m]
    %y = transpose %last permutation=(0, 2, 3, 1)
  )",
                            R"(
    %groups = reshape %x shape=[b, n, m, 2, 2]
    %swapped = transpose %groups permutation=(0, 1, 2, 4, 3)
    %shuffled = reshape %swapped shape=[b, n, m, 4]
    %y = slice %shuffled starts=[0, 0, 0, 1] steps=(1, 1, 1, 1) shape=[b, n, m, 3]
  )"));
}

TEST(Layout, PixelShuffleIsOneTransposition) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, n, m, 12]
  )",
                            R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %cells = reshape %first shape=[b, 3, 2, 2, n, m]
    %placed = transpose %cells permutation=(0, 1, 4, 2, 5, 3)
    %last = reshape %placed shape=[b, 3, 2*n, 2*m]
    %y = transpose %last permutation=(0, 2, 3, 1)
  )",
                            R"(
    %cells = reshape %x shape=[b, n, m, 3, 2, 2]
    %placed = transpose %cells permutation=(0, 1, 4, 2, 5, 3)
    %y = reshape %placed shape=[b, 2*n, 2*m, 3]
  )"));
}

TEST(Layout, PixelsBecomeTokensInPlace) {
  EXPECT_TRUE(canonicalizes(kImage, R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %flat = reshape %first shape=[b, 4, n*m]
    %y = transpose %flat permutation=(0, 2, 1)
  )",
                            R"(
    %y = reshape %x shape=[b, n*m, 4]
  )"));
}

TEST(Layout, SizesSpelledTwoWaysAreOneAxis) {
  EXPECT_TRUE(canonicalizes(R"(
    %length = input "length" f32[n]
    %x = input "x" f32[b, floor(n + 1, 2), 4]
  )",
                            R"(
    %first = transpose %x permutation=(0, 2, 1)
    %y = reshape %first shape=[b, 2, 2, floor(max(0, n - 1), 2) + 1]
  )",
                            R"(
    %split = reshape %x shape=[b, floor(max(0, n - 1), 2) + 1, 2, 2]
    %y = transpose %split permutation=(0, 2, 3, 1)
  )"));
}

TEST(Layout, AnOperandInTheOtherLayoutIsTransposedOnce) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, n, m, 4]
    %z = input "z" f32[b, 4, n, m]
  )",
                            R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %sum = add %first, %z
    %last = multiply %sum, %first
    %y = transpose %last permutation=(0, 2, 3, 1)
  )",
                            R"(
    %moved = transpose %z permutation=(0, 2, 3, 1)
    %sum = add %x, %moved
    %y = multiply %sum, %x
  )"));
}

TEST(Layout, AStreamThatIsNormalisedByRowsKeepsItsLayout) {
  EXPECT_TRUE(is_canonical(R"(
    %x = input "x" f32[b, n, 4]
    %z = input "z" f32[b, 4, n]
  )",
                           R"(
    %mixed = transpose %z permutation=(0, 2, 1)
    %sum = add %x, %mixed
    %first = normalize %sum axes=(2) epsilon=0.1 centred=1
    %second = softmax %first axis=2
    %y = transpose %second permutation=(0, 2, 1)
  )"));
}

TEST(Layout, RowsStayContiguousWhereNothingCancels) {
  EXPECT_TRUE(is_canonical(kImage, R"(
    %first = transpose %x permutation=(0, 3, 1, 2)
    %y = softmax %first axis=3
  )"));
}

TEST(Layout, ProductsWhoseBatchAxesDoNotLeadKeepTheirTransposes) {
  EXPECT_TRUE(is_canonical(R"(
    %x = input "x" f32[n, b, 4]
    %z = input "z" f32[4, b, m]
  )",
                           R"(
    %left = transpose %x permutation=(1, 0, 2)
    %right = transpose %z permutation=(1, 0, 2)
    %product = matmul %left, %right
    %y = transpose %product permutation=(1, 0, 2)
  )"));
}

}  // namespace
}  // namespace kiln
