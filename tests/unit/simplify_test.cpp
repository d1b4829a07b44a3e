#include "canonical_checks.h"

namespace kiln {
namespace {

constexpr std::string_view kRowInputs = R"(
  %x = input "x" f32[n, 6]
  %zero = constant f32[] {0}
  %one = constant f32[] {1}
)";

constexpr std::string_view kMask = R"(
  %mask = input "mask" bool[b, n]
  %keys = iota length=[n]
  %zero = constant i64[] {0}
)";

TEST(Arithmetic, NeutralOperandsGo) {
  EXPECT_TRUE(canonicalizes(kRowInputs, R"(
    %a = multiply %one, %x
    %b = subtract %a, %zero
    %c = negate %b
    %d = negate %c
    %y = exp %d
  )",
                            R"(
    %y = exp %x
  )"));
}

TEST(Arithmetic, FloatsTimesZeroStaySinceTheyMayBeNaN) {
  EXPECT_TRUE(is_canonical(kRowInputs, R"(
    %y = multiply %x, %zero
  )"));
}

TEST(Arithmetic, FloatsPlusZeroStaySinceTheyMayBeMinusZero) {
  EXPECT_TRUE(is_canonical(kRowInputs, R"(
    %y = add %x, %zero
  )"));
}

TEST(Arithmetic, FloatsLessThemselvesStay) {
  EXPECT_TRUE(is_canonical(kRowInputs, R"(
    %y = subtract %x, %x
  )"));
}

TEST(Arithmetic, WideningCastsMerge) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f16[n]
  )",
                            R"(
    %wide = cast %x dtype=f32
    %y = cast %wide dtype=f64
  )",
                            R"(
    %y = cast %x dtype=f64
  )"));
}

TEST(Arithmetic, RoundingCastsStay) {
  EXPECT_TRUE(is_canonical(kRowInputs, R"(
    %narrow = cast %x dtype=f16
    %y = cast %narrow dtype=f32
  )"));
}

TEST(Arithmetic, CastsThatDropTheSignStay) {
  EXPECT_TRUE(is_canonical(R"(
    %x = input "x" i8[n]
  )",
                           R"(
    %natural = cast %x dtype=u16
    %y = cast %natural dtype=i32
  )"));
}

TEST(Arithmetic, MaskArithmeticBecomesOneChoice) {
  EXPECT_TRUE(canonicalizes(R"(
    %mask = input "mask" bool[n]
    %one = constant f32[] {1}
    %low = constant f32[] {-10000}
  )",
                            R"(
    %real = cast %mask dtype=f32
    %hidden = subtract %real, %one
    %high = negate %low
    %y = multiply %hidden, %high
  )",
                            R"(
    %zero = constant f32[] {0}
    %y = select %mask, %zero, %low
  )"));
}

TEST(Movement, ChainsOfCopiesAndTransposesVanish) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, n, 6]
  )",
                            R"(
    %a = transpose %x permutation=(2, 0, 1)
    %b = reshape %a shape=[2, 3, b*n]
    %c = cast %b dtype=f32
    %d = transpose %c permutation=(2, 0, 1)
    %e = expand %d shape=[b*n, 2, 3]
    %f = concat %e axis=0
    %g = reshape %f shape=[b, n, 6]
    %y = exp %g
  )",
                            R"(
    %y = exp %x
  )"));
}

TEST(Movement, TransposingUnitAxesIsAReshape) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, 1, 1, 6]
  )",
                            R"(
    %y = transpose %x permutation=(0, 3, 1, 2)
  )",
                            R"(
    %y = reshape %x shape=[b, 6, 1, 1]
  )"));
}

TEST(Movement, SlicesCompose) {
  EXPECT_TRUE(canonicalizes(kRowInputs, R"(
    %a = slice %x starts=[0, 5] steps=(1, -1) shape=[n, 6]
    %y = slice %a starts=[0, 1] steps=(1, 2) shape=[n, 3]
  )",
                            R"(
    %y = slice %x starts=[0, 4] steps=(1, -2) shape=[n, 3]
  )"));
}

TEST(Movement, SliceOfConcatReadsThePart) {
  EXPECT_TRUE(canonicalizes(kRowInputs, R"(
    %e = exp %x
    %all = concat %x, %e, %x axis=1
    %y = slice %all starts=[0, 7] steps=(1, 1) shape=[n, 5]
  )",
                            R"(
    %e = exp %x
    %y = slice %e starts=[0, 1] steps=(1, 1) shape=[n, 5]
  )"));
}

TEST(Movement, NeighbouringSlicesJoin) {
  EXPECT_TRUE(canonicalizes(kRowInputs, R"(
    %a = slice %x starts=[0, 1] steps=(1, 1) shape=[n, 2]
    %b = slice %x starts=[0, 3] steps=(1, 1) shape=[n, 2]
    %y = concat %a, %b axis=1
  )",
                            R"(
    %y = slice %x starts=[0, 1] steps=(1, 1) shape=[n, 4]
  )"));
}

TEST(Movement, ZeroPaddingJoinsTheConvolution) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, n, 2]
    %w = weight "w" f32[4, 3, 2]
    %zero = constant f32[] {0}
  )",
                            R"(
    %p = pad %x, %zero before=[0, 1, 0] after=[0, 2, 0]
    %y = conv %p, %w strides=(2) dilations=(1) before=[1] after=[0] groups=1
  )",
                            R"(
    %y = conv %x, %w strides=(2) dilations=(1) before=[2] after=[2] groups=1
  )"));
}

TEST(Movement, PaddingJoinsAConvolutionAcrossAReshape) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, n]
    %w = weight "w" f32[4, 3, 1]
    %zero = constant f32[] {0}
  )",
                            R"(
    %p = pad %x, %zero before=[0, 1] after=[0, 2]
    %r = reshape %p shape=[b, n + 3, 1]
    %y = conv %r, %w strides=(1) dilations=(1) before=[0] after=[0] groups=1
  )",
                            R"(
    %r = reshape %x shape=[b, n, 1]
    %y = conv %r, %w strides=(1) dilations=(1) before=[1] after=[2] groups=1
  )"));
}

TEST(Broadcasts, PassOpsAlongOtherAxes) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[1, n]
    %batch = input "batch" f32[b]
  )",
                            R"(
    %e = expand %x shape=[b, n]
    %sums = cumsum %e axis=1
    %y = concat %sums, %e axis=1
  )",
                            R"(
    %sums = cumsum %x axis=1
    %joined = concat %sums, %x axis=1
    %y = expand %joined shape=[b, 2*n]
  )"));
}

TEST(Broadcasts, AlongASumStay) {
  EXPECT_TRUE(is_canonical(R"(
    %x = input "x" f32[1, n]
  )",
                           R"(
    %e = expand %x shape=[b, n]
    %y = reduce %e axes=(0) combine=add
  )"));
}

TEST(Movement, CroppingStaysOutOfTheConvolution) {
  EXPECT_TRUE(is_canonical(R"(
    %x = input "x" f32[b, n, 2]
    %w = weight "w" f32[4, 3, 2]
    %zero = constant f32[] {0}
  )",
                           R"(
    %p = pad %x, %zero before=[0, -1, 0] after=[0, 0, 0]
    %y = conv %p, %w strides=(1) dilations=(1) before=[1] after=[0] groups=1
  )"));
}

TEST(Broadcasts, ComeLast) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, 1, n]
  )",
                            R"(
    %e = expand %x shape=[b, 4, n]
    %t = tanh %e
    %y = reshape %t shape=[b, 2, 2, n]
  )",
                            R"(
    %t = tanh %x
    %r = reshape %t shape=[b, 1, 1, n]
    %y = expand %r shape=[b, 2, 2, n]
  )"));
}

TEST(Broadcasts, OfAxesThatAreOnlySometimesOneStay) {
  EXPECT_TRUE(is_canonical(R"(
    %x = input "x" f32[floor(m, 2)]
    %z = input "z" f32[n]
  )",
                           R"(
    %e = expand %x shape=[n]
    %y = add %e, %z
  )"));
}

TEST(Indices, TestsThatAlwaysHoldGo) {
  EXPECT_TRUE(canonicalizes(kMask, R"(
    %natural = less_equal %zero, %keys
    %row = reshape %natural shape=[1, n]
    %seen = both %row, %mask
    %y = invert %seen
  )",
                            R"(
    %y = invert %mask
  )"));
}

TEST(Indices, GatherOfEveryElementIsAReshape) {
  EXPECT_TRUE(canonicalizes(kMask, R"(
    %batches = iota length=[b]
    %length = sizes values=[n] shape=[] dtype=i64
    %starts = multiply %batches, %length
    %column = reshape %starts shape=[b, 1, 1]
    %row = reshape %keys shape=[1, 1, n]
    %places = add %row, %column
    %flat = reshape %mask shape=[b*n]
    %y = gather %flat, %places axis=0
  )",
                            R"(
    %y = reshape %mask shape=[b, 1, n]
  )"));
}

TEST(Indices, NegativeIndexCountsFromTheEnd) {
  EXPECT_TRUE(canonicalizes(kRowInputs, R"(
    %last = constant i64[] {-1}
    %y = gather %x, %last axis=0
  )",
                            R"(
    %row = slice %x starts=[n - 1, 0] steps=(1, 1) shape=[1, 6]
    %y = reshape %row shape=[6]
  )"));
}

TEST(Indices, IndicesThatWrapPartWayStay) {
  EXPECT_TRUE(is_canonical(kRowInputs, R"(
    %places = constant i64[3] {-1, 0, 1}
    %y = gather %x, %places axis=1
  )"));
}

TEST(Indices, IndicesThatStandStillRepeatOneRow) {
  EXPECT_TRUE(canonicalizes(kRowInputs, R"(
    %same = constant i64[] {2}
    %one_index = reshape %same shape=[1]
    %places = expand %one_index shape=[m]
    %y = gather %x, %places axis=0
  )",
                            R"(
    %row = slice %x starts=[2, 0] steps=(1, 1) shape=[1, 6]
    %y = expand %row shape=[m, 6]
  )"));
}

TEST(Movement, AnOuterProductIsBuiltTransposed) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[1, n]
    %w = weight "w" f32[4, 1]
  )",
                            R"(
    %outer = matmul %w, %x
    %y = transpose %outer permutation=(1, 0)
  )",
                            R"(
    %column = reshape %x shape=[n, 1]
    %row = reshape %w shape=[1, 4]
    %y = multiply %column, %row
  )"));
}

TEST(Reshapes, AroundAProjectionCancel) {
  EXPECT_TRUE(canonicalizes(R"(
    %x = input "x" f32[b, n, 4]
    %w = weight "w" f32[4, 6]
  )",
                            R"(
    %flat = reshape %x shape=[b*n, 4]
    %p = matmul %flat, %w
    %t = tanh %p
    %y = reshape %t shape=[b, n, 6]
  )",
                            R"(
    %p = matmul %x, %w
    %y = tanh %p
  )"));
}

}  // namespace
}  // namespace kiln
