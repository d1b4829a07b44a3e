#include "canonical_checks.h"

#include "base/format.h"
#include "graph_comparison.h"
#include "graph_text.h"
#include "passes/pipeline.h"

namespace kiln {

testing::AssertionResult canonicalizes(std::string_view sources, std::string_view before, std::string_view after) {
  const auto parse = [&](std::string_view nodes) {
    return parse_test_graph(format("{}\n{}\noutput \"y\" %y\n", sources, nodes));
  };
  const std::unique_ptr<Graph> graph = parse(before);
  const std::string expected = to_text(*parse(after), kTerse);
  for (const char* run : {"first", "second"}) {
    canonicalize(*graph);
    if (const std::string actual = to_text(*graph, kTerse); actual != expected) {
      return testing::AssertionFailure() << "the " << run << " run gave\n" << actual << "and not\n" << expected;
    }
  }
  Bindings sizes{{"b", {2, 2}}, {"n", {5, 5}}, {"m", {3, 3}}};
  const double error = change_in_results(*parse(before), *graph, sizes);
  return error < 1e-5 ? testing::AssertionSuccess() : testing::AssertionFailure() << "the results changed by " << error;
}

}  // namespace kiln
