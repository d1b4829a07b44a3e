// The interpreter's corners, against values worked out by hand. ONNX Runtime checks the rest through the importer.
#include "eval/interpreter.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "eval/movement.h"
#include "eval/strided.h"
#include "graph_text.h"

namespace kiln {
namespace {

using testing::ElementsAre;

/// The elements of %y.
std::vector<double> values_of(const std::string& text) {
  Bindings sizes;
  const Tensor result = evaluate(*parse_test_graph(text + "\noutput \"y\" %y"), {}, sizes).front();
  std::vector<double> values(result.count());
  for (size_t index = 0; index < values.size(); ++index) values[index] = result.real(index);
  return values;
}

TEST(Interpreter, CastsToIntegersSaturate) {
  const std::string x = "%x = constant f32[6] {nan, inf, -inf, 300.5, -1.9, 3e9}\n";
  EXPECT_THAT(values_of(x + "%y = cast %x dtype=u8"), ElementsAre(0, 255, 0, 255, 0, 255));
  EXPECT_THAT(values_of(x + "%y = cast %x dtype=i32"), ElementsAre(0, INT32_MAX, INT32_MIN, 300, -1, INT32_MAX));
  EXPECT_THAT(values_of(x + "%y = cast %x dtype=bool"), testing::Each(1));
}

TEST(Interpreter, EmptyReductionsGiveTheIdentity) {
  EXPECT_THAT(values_of("%x = constant i8[0] {}\n%y = reduce %x axes=(0) combine=maximum"), ElementsAre(-128));
  EXPECT_THAT(values_of("%x = constant f32[0] {}\n%y = reduce %x axes=(0) combine=minimum"), ElementsAre(INFINITY));
  EXPECT_THAT(values_of("%x = constant bool[0] {}\n%y = reduce %x axes=(0) combine=maximum"), ElementsAre(0));
}

TEST(Interpreter, NegativePaddingCrops) {
  EXPECT_THAT(
      values_of("%x = constant i32[4] {1, 2, 3, 4}\n%f = constant i32[] {9}\n%y = pad %x, %f before=[-3] after=[2]"),
      ElementsAre(4, 9, 9));
}

TEST(Interpreter, WindowsPlaceTheirTaps) {
  const std::string operands = "%x = constant f32[1, 3, 1] {1, 2, 3}\n%w = constant f32[1, 2, 1] {10, 1}\n";
  EXPECT_THAT(values_of(operands + "%y = conv %x, %w groups=1 strides=(1) dilations=(2) before=[1] after=[0]"),
              ElementsAre(2, 13));
  EXPECT_THAT(
      values_of(operands + "%y = conv_transpose %x, %w groups=1 strides=(2) dilations=(1) before=[1] after=[-1]"),
      ElementsAre(1, 20, 2, 30, 3, 0));
}

TEST(Interpreter, BadIndexNamesItsNode) {
  const auto run = [] {
    values_of(
        "%x = constant f32[2] {1, 2}\n%i = constant i64[1] {2}\n%y = gather %x, %i axis=0 from \"pick\" \"Gather\"");
  };
  EXPECT_THAT(run, testing::ThrowsMessage<Failure>(testing::HasSubstr("\"pick\"")));
}

TEST(Interpreter, StridedCopiesAgreeWithIndexArithmetic) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    Integers shape(1 + random() % 4);
    for (int64_t& size : shape) size = 1 + random() % (shape.size() > 2 ? 7 : 70);
    Integers numbers(element_count(shape));
    std::ranges::iota(numbers, 0);
    const Tensor x = Tensor::from_integers(trial % 2 == 0 ? DType::I32 : DType::I16, shape, numbers);
    Integers permutation(shape.size());
    std::ranges::iota(permutation, 0);
    std::ranges::shuffle(permutation, random);
    Integers strides;
    for (const int64_t axis : permutation) strides.push_back(dense_strides(shape)[axis]);

    const Tensor whole = transposed(x, permutation);
    const int64_t first = random() % x.count();
    const Tensor part(x.dtype(), {x.count() - first - static_cast<int64_t>(random() % (x.count() - first))});
    read_strided(whole.shape(), strides, byte_size(x.dtype()), x.data(), first, part.count(), part.data());
    int64_t position = 0;
    for_each_index(whole.shape(), [&](const Integers& index) { numbers[position++] = offset_of(index, strides); });
    for (position = 0; position < x.count(); ++position) ASSERT_EQ(whole.integer(position), numbers[position]) << trial;
    for (position = 0; position < part.count(); ++position)
      ASSERT_EQ(part.integer(position), numbers[first + position]) << trial;
  }
}

}  // namespace
}  // namespace kiln
