#include "ir/size.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"

namespace kiln {
namespace {

const Size kHeight = Size::symbol("height");
const Size kBatch = Size::symbol("batch");

TEST(Size, EqualPolynomialsHaveOneForm) {
  EXPECT_EQ((kHeight + 1) * (kHeight - 1), kHeight * kHeight - 1);
  EXPECT_EQ(to_string(kHeight * 2 - kBatch * kHeight + 3), "-batch*height + 2*height + 3");
}

TEST(Size, StridedWindowsCollapse) {
  const auto halve = [](const Size& size) { return floor_divide(size - 1, 2) + 1; };
  EXPECT_EQ(to_string(halve(halve(halve(kHeight)))), "floor(height + 7, 8)");
}

TEST(Size, ReshapeQuotientsAreExact) {
  EXPECT_EQ(floor_divide(kBatch * (kHeight + 1) * 768, (kHeight + 1) * 64), kBatch * 12);
}

TEST(Size, TwoDynamicSizesStayApart) {
  EXPECT_EQ(to_string(broadcast(kHeight, kBatch)), "broadcast(batch, height)");
  EXPECT_EQ(broadcast(min(kHeight, 512), kHeight), kHeight);
}

TEST(Size, OverflowIsRefused) { EXPECT_THROW(kHeight * (int64_t{1} << 62) * 4, Failure); }

TEST(Size, SimplifiedExpressionsKeepTheirValues) {
  std::mt19937 random(1);
  const auto draw = [&](int low, int high) { return std::uniform_int_distribution<int64_t>(low, high)(random); };
  for (int trial = 0; trial < 2000; ++trial) {
    const int64_t height = draw(0, 40);
    const int64_t lane = draw(0, 7);
    const Bindings bindings{{"height", {height, height}}, {"lane", {lane, lane}}};
    std::vector<std::pair<Size, int64_t>> pool{{kHeight, height}, {Size::symbol("lane", {0, 7}), lane}};
    for (int step = 0; step < 6; ++step) {
      const auto [a, x] = pool[draw(0, static_cast<int>(pool.size()) - 1)];
      const auto [b, y] = pool[draw(0, static_cast<int>(pool.size()) - 1)];
      const int64_t k = draw(1, 16);
      const auto floored = [](int64_t n, int64_t d) { return (n - (n % d + d) % d) / d; };
      switch (draw(0, 5)) {
        case 0: pool.emplace_back(a * k + b, x * k + y); break;
        case 1: pool.emplace_back(a - b - k, x - y - k); break;
        case 2: pool.emplace_back(floor_divide(a, k), floored(x, k)); break;
        case 3: pool.emplace_back(floor_divide(a, (kHeight + 1) * k), floored(x, (height + 1) * k)); break;
        case 4: pool.emplace_back(min(a, b), std::min(x, y)); break;
        default: pool.emplace_back(max(a, k), std::max(x, k));
      }
      const auto& [size, value] = pool.back();
      ASSERT_EQ(size.evaluate(bindings), value) << to_string(size);
      ASSERT_TRUE(size.range().contains(value)) << to_string(size);
    }
  }
}

}  // namespace
}  // namespace kiln
