// Lowering keeps its contract and the results of seeded random graphs.
#include <gtest/gtest.h>

#include "base/error.h"
#include "ir/text.h"
#include "lowering_checks.h"
#include "random_graph.h"

namespace kiln {
namespace {

void check_random_graphs(const Target& target, double tolerance) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    const std::unique_ptr<Graph> graph = random_graph(seed);
    const Bindings& sizes = seed % 4 == 0 ? kSmallestSizes : kLargestSizes;
    try {
      const double error = lowering_error(*graph, target, sizes);
      if (error > tolerance) fail("the error is {}", error);
    } catch (const std::exception& failure) {
      FAIL() << "seed " << seed << ": " << failure.what() << "\n" << to_text(*graph, kTerse);
    }
  }
}

TEST(RandomLowering, GeneratedKernels) { check_random_graphs(generating_target(DType::F32), 1e-5); }
TEST(RandomLowering, GeneratedKernelsInHalf) { check_random_graphs(generating_target(DType::F16), 1e-2); }
TEST(RandomLowering, Views) { check_random_graphs(viewing_target(DType::F32), 1e-5); }
TEST(RandomLowering, ViewsInHalf) { check_random_graphs(viewing_target(DType::F16), 1e-2); }

}  // namespace
}  // namespace kiln
