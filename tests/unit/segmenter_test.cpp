#include "import/segmenter.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/error.h"

namespace kiln {
namespace {

using Nodes = std::vector<SegmenterNode>;
using Segments = std::vector<std::vector<size_t>>;

SegmenterNode good(std::vector<size_t> inputs) { return {.op = "Add", .inputs = std::move(inputs)}; }
SegmenterNode bad(std::vector<size_t> inputs) { return {.op = "Odd", .inputs = std::move(inputs), .refusal = "odd"}; }

Nodes random_nodes(std::mt19937& random, size_t count, size_t reach) {
  Nodes nodes;
  for (size_t node = 0; node < count; ++node) {
    std::vector<size_t> inputs(node == 0 ? 0 : random() % 4);
    for (size_t& input : inputs) input = node - 1 - random() % std::min(node, reach);
    nodes.push_back(random() % 5 == 0 ? bad(inputs) : good(inputs));
    if (random() % 8 == 0) nodes.back().place = "other";
  }
  return nodes;
}

/// An order that can run with each segment's nodes together proves that the segments make no cycle.
void expect_runnable(const Nodes& nodes, const Segmentation& result) {
  ASSERT_EQ(result.order.size(), nodes.size());
  std::vector<size_t> positions(nodes.size());
  for (size_t position = 0; position < nodes.size(); ++position) positions[result.order[position]] = position;
  for (size_t node = 0; node < nodes.size(); ++node) {
    for (const size_t input : nodes[node].inputs) ASSERT_LT(positions[input], positions[node]);
    ASSERT_NE(result.segment_of[node].has_value(), !result.reasons[node].empty());
  }
  for (const auto& members : result.segments) {
    ASSERT_EQ(positions[members.back()] - positions[members.front()] + 1, members.size());
    for (const size_t node : members)
      ASSERT_TRUE(nodes[node].refusal.empty() && nodes[node].place == nodes[members[0]].place);
  }
}

bool has_detour(const Nodes& nodes, const Segmentation& result, size_t from, size_t to) {
  std::vector<bool> reached(nodes.size());
  for (const size_t node : result.order) {
    const std::optional<size_t> own = result.segment_of[node];
    for (const size_t input : nodes[node].inputs) {
      if (own == to && reached[input]) return true;
      if (own == from || own == to || !(reached[input] || result.segment_of[input] == from)) continue;
      for (const size_t member : own ? result.segments[*own] : std::vector{node}) reached[member] = true;
    }
  }
  return false;
}

TEST(Segmenter, CutsADiamondWithAnUnsupportedArm) {
  const Segmentation result = segment({good({}), good({0}), bad({0}), good({1, 2})}, {.minimum_size = 1});
  EXPECT_EQ(result.segments, (Segments{{0, 1}, {3}}));
  EXPECT_EQ(result.reasons[2], "odd");
}

TEST(Segmenter, JoinsTheReadersOfOneInput) {
  EXPECT_EQ(segment({bad({}), good({0}), good({0}), good({0})}, {}).segments, (Segments{{1, 2, 3}}));
}

TEST(Segmenter, SaysWhyEachNodeIsLeftOut) {
  Nodes nodes{good({})};
  for (size_t node = 0; node < 9; ++node) nodes.push_back(good({node}));
  nodes[1].is_free = true;
  nodes[2].is_stateful = true;
  nodes[5].op = "Denied";
  nodes[9].is_free = true;
  const Segmentation result = segment(nodes, {.minimum_size = 2, .most_segments = 1, .denied_ops = {"Denied"}});
  EXPECT_EQ(result.segments, (Segments{{6, 7, 8, 9}}));
  EXPECT_EQ(result.reasons[0], "its segment is of size 1, under the minimum of 2");
  EXPECT_EQ(result.reasons[2], "it has state, and an engine keeps none");
  EXPECT_EQ(result.reasons[3], "its segment is not among the 1 largest");
  EXPECT_EQ(result.reasons[5], "its op is on the deny list");
}

TEST(Segmenter, RefusesCyclesAndMissingNodes) {
  EXPECT_THROW(segment({good({1}), good({0})}, {}), Failure);
  EXPECT_THROW(segment({good({7})}, {}), Failure);
}

TEST(Segmenter, RandomSegmentsMakeNoCycleAndCannotGrow) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Nodes nodes = random_nodes(random, 50, 2 + seed % 20);
    const Segmentation result = segment(nodes, {.minimum_size = 1});
    expect_runnable(nodes, result);
    for (size_t node = 0; node < nodes.size(); ++node) {
      for (const size_t input : nodes[node].inputs) {
        const std::optional<size_t> from = result.segment_of[input], to = result.segment_of[node];
        if (!from || !to || from == to || nodes[input].place != nodes[node].place) continue;
        ASSERT_TRUE(has_detour(nodes, result, *from, *to));
      }
    }
  }
}

TEST(Segmenter, TakesAHundredThousandNodes) {
  std::mt19937 random(0);
  for (const size_t reach : {4, 100'000}) {
    const Nodes nodes = random_nodes(random, 100'000, reach);
    expect_runnable(nodes, segment(nodes, {}));
  }
}

}  // namespace
}  // namespace kiln
