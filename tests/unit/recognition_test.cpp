#include "canonical_checks.h"

namespace kiln {
namespace {

constexpr std::string_view kRows = R"(
  %x = input "x" f32[n, 4]
  %half = constant f32[] {0.5}
  %one = constant f32[] {1}
  %two = constant f32[] {2}
  %four = constant f32[] {4}
)";

constexpr std::string_view kMoments = R"(
  %x = input "x" f32[n, 4]
  %half = constant f32[] {0.5}
  %one = constant f32[] {1}
  %two = constant f32[] {2}
  %four = constant f32[] {4}
  %sum = reduce %x axes=(1) combine=add
  %mean = divide %sum, %four
  %deviation = subtract %x, %mean
  %squares = power %deviation, %two
  %total = reduce %squares axes=(1) combine=add
  %variance = divide %total, %four
  %spread = add %variance, %half
)";

TEST(Gelu, HalvedLast) {
  EXPECT_TRUE(canonicalizes(kRows, R"(
    %root = constant f32[] {1.4142135}
    %a = divide %x, %root
    %curve = erf %a
    %gate = add %curve, %one
    %gated = multiply %x, %gate
    %y = multiply %gated, %half
  )",
                            R"(
    %y = gelu %x tanh=0
  )"));
}

TEST(Gelu, ThroughErfc) {
  EXPECT_TRUE(canonicalizes(kRows, R"(
    %root = constant f32[] {0.70710678}
    %negated = negate %x
    %a = multiply %negated, %root
    %b = negate %a
    %curve = erf %b
    %gate = add %curve, %one
    %halved = multiply %x, %half
    %y = multiply %halved, %gate
  )",
                            R"(
    %y = gelu %x tanh=0
  )"));
}

TEST(Gelu, InsideALargerProduct) {
  EXPECT_TRUE(canonicalizes(kRows, R"(
    %root = constant f32[] {0.70710678}
    %a = multiply %root, %x
    %curve = erf %a
    %halved = multiply %half, %curve
    %gate = add %half, %halved
    %other = exp %x
    %mixed = multiply %other, %x
    %y = multiply %gate, %mixed
  )",
                            R"(
    %g = gelu %x tanh=0
    %other = exp %x
    %y = multiply %g, %other
  )"));
}

TEST(Gelu, TanhWithItsCubicFactored) {
  EXPECT_TRUE(canonicalizes(kRows, R"(
    %slope = constant f32[] {0.7978845608}
    %cubic = constant f32[] {0.044715}
    %a = multiply %x, %slope
    %b = multiply %x, %cubic
    %c = multiply %b, %x
    %d = add %one, %c
    %e = multiply %a, %d
    %curve = tanh %e
    %gate = add %one, %curve
    %halved = multiply %half, %x
    %y = multiply %halved, %gate
  )",
                            R"(
    %y = gelu %x tanh=1
  )"));
}

TEST(Gelu, AnotherSlopeIsNotGelu) {
  EXPECT_TRUE(is_canonical(kRows, R"(
    %a = multiply %x, %half
    %curve = erf %a
    %gate = add %curve, %one
    %gated = multiply %x, %gate
    %y = multiply %gated, %half
  )"));
}

TEST(Softmax, WithItsShift) {
  EXPECT_TRUE(canonicalizes(kRows, R"(
    %top = reduce %x axes=(1) combine=maximum
    %shifted = subtract %x, %top
    %raised = exp %shifted
    %sum = reduce %raised axes=(1) combine=add
    %y = divide %raised, %sum
  )",
                            R"(
    %y = softmax %x axis=1
  )"));
}

TEST(Softmax, WithoutItsShiftMayOverflowAndStays) {
  EXPECT_TRUE(is_canonical(kRows, R"(
    %raised = exp %x
    %sum = reduce %raised axes=(1) combine=add
    %y = divide %raised, %sum
  )"));
}

TEST(Normalize, LayerNorm) {
  EXPECT_TRUE(canonicalizes(kMoments, R"(
    %root = sqrt %spread
    %y = divide %deviation, %root
  )",
                            R"(
    %y = normalize %x axes=(1) epsilon=0.5 centred=1
  )"));
}

TEST(Normalize, AsKerasSpellsIt) {
  EXPECT_TRUE(canonicalizes(kMoments, R"(
    %root = sqrt %spread
    %inverse = divide %one, %root
    %scaled = multiply %x, %inverse
    %offset = multiply %mean, %inverse
    %shift = subtract %two, %offset
    %y = add %scaled, %shift
  )",
                            R"(
    %normal = normalize %x axes=(1) epsilon=0.5 centred=1
    %y = add %normal, %two
  )"));
}

TEST(Normalize, FromMoments) {
  EXPECT_TRUE(canonicalizes(kMoments, R"(
    %raw = multiply %x, %x
    %raw_total = reduce %raw axes=(1) combine=add
    %second = divide %raw_total, %four
    %square = multiply %mean, %mean
    %difference = subtract %second, %square
    %padded = add %difference, %half
    %exponent = negate %half
    %inverse = power %padded, %exponent
    %y = multiply %deviation, %inverse
  )",
                            R"(
    %y = normalize %x axes=(1) epsilon=0.5 centred=1
  )"));
}

TEST(Normalize, FromMomentsOfTheDeviation) {
  EXPECT_TRUE(canonicalizes(kMoments, R"(
    %rest = reduce %deviation axes=(1) combine=add
    %drift = divide %rest, %four
    %square = multiply %drift, %drift
    %difference = subtract %variance, %square
    %padded = add %difference, %half
    %root = sqrt %padded
    %y = divide %deviation, %root
  )",
                            R"(
    %y = normalize %x axes=(1) epsilon=0.5 centred=1
  )"));
}

TEST(Normalize, RootMeanSquareWithTheAxisDropped) {
  EXPECT_TRUE(canonicalizes(kRows, R"(
    %squares = multiply %x, %x
    %total = reduce %squares axes=(1) combine=add
    %dropped = reshape %total shape=[n]
    %mean = divide %dropped, %four
    %spread = add %mean, %half
    %root = sqrt %spread
    %column = reshape %root shape=[n, 1]
    %y = divide %x, %column
  )",
                            R"(
    %y = normalize %x axes=(1) epsilon=0.5 centred=0
  )"));
}

TEST(Normalize, ASumOverAnotherCountIsNoMean) {
  EXPECT_TRUE(is_canonical(kRows, R"(
    %squares = multiply %x, %x
    %total = reduce %squares axes=(1) combine=add
    %scaled = divide %total, %two
    %root = sqrt %scaled
    %y = divide %x, %root
  )"));
}

}  // namespace
}  // namespace kiln
