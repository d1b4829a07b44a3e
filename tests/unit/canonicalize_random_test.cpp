#include <gtest/gtest.h>

#include "base/error.h"
#include "graph_comparison.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "random_graph.h"

namespace kiln {
namespace {

TEST(RandomCanonicalization, KeepsResults) {
  const Bindings empty{{"batch", {0, 0}}, {"length", {3, 3}}};
  const auto is_valid = [](const Graph& graph, Bindings sizes) {
    try {
      return change_in_results(graph, graph, sizes) == 0;
    } catch (const Failure&) {
      return false;
    }
  };
  for (unsigned seed = 0; seed < 1500; ++seed) {
    const std::unique_ptr<Graph> graph = random_graph(seed);
    const std::unique_ptr<Graph> canonical = graph->clone();
    Bindings sizes = seed % 4 == 0 ? kSmallestSizes : seed % 8 == 1 && is_valid(*graph, empty) ? empty : kLargestSizes;
    try {
      canonicalize(*canonical);
      if (const double error = change_in_results(*graph, *canonical, sizes); error > 1e-5)
        fail("the error is {}", error);
    } catch (const std::exception& failure) {
      FAIL() << "seed " << seed << ": " << failure.what() << "\n"
             << to_text(*graph, kTerse) << "\n"
             << to_text(*canonical, kTerse);
    }
  }
}

}  // namespace
}  // namespace kiln
