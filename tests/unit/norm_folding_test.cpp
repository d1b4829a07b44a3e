// Layer and RMS normalisation vanish into the products around them, and the results stay.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/format.h"
#include "graph_text.h"
#include "lowering_checks.h"

namespace kiln {
namespace {

Target folding_target(int64_t rows = 8) {
  Target target = generating_target(DType::F16);
  target.norm_folding_results = 1 << 16;
  target.optimum = {{"rows", {rows, rows}}};
  return target;
}

/// Two products with a norm between them. `ending` makes %y of %up, the second, and of %h or %n, the norm's two sides.
std::unique_ptr<Graph> block(int columns, bool centred, std::string_view ending) {
  return parse_test_graph(format(R"(
    %x = input "x" f32[rows, 16]
    %first = weight "first" f32[16, 64]
    %second = weight "second" f32[64, {0}]
    %third = weight "third" f32[{0}, 64]
    %scale = weight "scale" f32[1, 64]
    %shift = weight "shift" f32[1, 64]
    %projected = matmul %x, %first
    %h = negate %projected
    %unit = normalize %h axes=(1) centred={1} epsilon=0.001
    %scaled = multiply %unit, %scale
    %n = add %scaled, %shift
    %up = matmul %n, %second
    %hidden = tanh %up
    %down = matmul %hidden, %third
    {2}
    output "y" %y)",
                                 columns, int{centred}, ending));
}

int64_t step_count(const Graph& graph, const Target& target) {
  return std::ranges::count(lowered_steps(graph, target), '>');
}

TEST(NormFolding, LeavesOnlyTheCastAndTheProducts) {
  for (const int columns : {64, 96}) {
    for (const bool centred : {false, true}) {
      for (const std::string_view ending : {"%y = add %down, %h", "%y = add %down, %n", "%y = add %n, %down"}) {
        const auto graph = block(columns, centred, ending);
        SCOPED_TRACE(lowered_steps(*graph, folding_target()));
        EXPECT_EQ(step_count(*graph, folding_target()), 4);
        for (const int64_t rows : {1, 13}) {
          EXPECT_LT(lowering_error(*graph, folding_target(), {{"rows", {rows, rows}}}), 3e-3);
        }
      }
    }
  }
}

TEST(NormFolding, KeepsTheNormOfManyRows) {
  EXPECT_EQ(step_count(*block(96, true, "%y = add %down, %n"), folding_target(1 << 12)), 5);
}

TEST(NormFolding, KeepsANormThatHasOtherUses) {
  EXPECT_EQ(step_count(*block(96, true, "%y = maximum %down, %n"), folding_target()), 5);
}

}  // namespace
}  // namespace kiln
