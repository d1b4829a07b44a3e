// The builders of control flow, the text form and the interpreter, against results worked out by hand.
#include "ops/control.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "eval/interpreter.h"
#include "ir/text.h"
#include "ops/reading.h"
#include "ops/recurrent.h"
#include "passes/pipeline.h"
#include "stages/cut.h"

namespace kiln {
namespace {

/// The elements of each output, after a trip through the passes and the text form.
std::vector<std::vector<double>> run(Graph& graph, const std::vector<Tensor>& inputs) {
  canonicalize(graph);
  Bindings sizes;
  std::vector<std::vector<double>> results;
  for (const Tensor& output : evaluate(*parse_graph(to_text(graph)), inputs, sizes)) {
    std::vector<double>& elements = results.emplace_back();
    for (int64_t index = 0; index < output.count(); ++index) elements.push_back(output.real(index));
  }
  return results;
}

Tensor integers(Integers shape, const Integers& values) {
  return Tensor::from_integers(DType::I64, std::move(shape), values);
}

TEST(Control, InterpretsALoopAroundABranch) {
  Graph graph;
  const Value start = graph.add_input("start", {DType::I64, {}});
  const auto collatz = [](Graph& /*body*/, Value /*number*/, const Values& carried) {
    const Value x = carried[0];
    const Value next = if_then_else(
        binary(Op::Remainder, x, 2), [&](Graph& odd) { return Values{capture(odd, x) * 3 + 1}; },
        [&](Graph& even) { return Values{capture(even, x) / 2}; })[0];
    return Iteration{less(1, next), {next}, {x}};
  };
  for (const Value result : loop(graph, {}, less(1, start), {start}, collatz)) graph.add_output("y", result);
  EXPECT_EQ(run(graph, {integers({}, {3})}), (std::vector<std::vector<double>>{{1}, {3, 10, 5, 16, 8, 4, 2}}));
  EXPECT_EQ(run(graph, {integers({}, {1})}), (std::vector<std::vector<double>>{{1}, {}}));
}

TEST(Control, AValueThatIsHandedOnUnchangedStaysConstant) {
  Graph graph;
  const Value trips = graph.add_input("trips", {DType::I64, {}}), factor = scalar(graph, 2, DType::I64);
  bool was_constant = false;
  const Values results =
      loop(graph, trips, {}, {trips, factor}, [&](Graph& /*body*/, Value /*number*/, const Values& carried) {
        was_constant = carried[1].is_constant();
        return Iteration{{}, {carried[0] * carried[1], carried[1]}};
      });
  EXPECT_TRUE(was_constant);
  EXPECT_EQ(results[1], factor);
}

TEST(Control, ReadsOnlyTheSizesThatAreUnknownAndAllInOneGo) {
  Graph graph;
  const Value given = graph.add_input("given", {DType::I64, {2}});
  const Value listed = concat({sizes(graph, {3}), given * 2}, 0);
  const Shape shape = read_sizes(select(equal(listed, -1), 1, listed));
  EXPECT_EQ(shape[0], Size(3));
  graph.add_output("y", expand(scalar(graph, 7, DType::F32), shape));
  std::string order;
  for (const Piece& piece : cut(graph, graph.output_values(), [](const std::string&) { return false; }))
    order += piece.stage ? "s" : piece.control != nullptr ? "r" : "";
  EXPECT_EQ(order, "srrs");
  EXPECT_EQ(run(graph, {integers({2}, {1, 2})})[0], std::vector<double>(24, 7));
  EXPECT_THROW(run(graph, {integers({2}, {1, -2})}), Failure);
}

TEST(Control, InterpretsARecurrenceInBothDirections) {
  Graph graph;
  const Value x = graph.add_input("x", {DType::F32, {3, 1, 1}}), ones = expand(scalar(graph, 1, DType::F32), {2, 1, 1});
  graph.add_output("y", recurrent(x, {{Cell::Relu, {0, 1}}, ones, ones * 2}, {}, sizes(graph, {2})).steps);
  const Tensor steps = Tensor::from_reals(DType::F32, {3, 1, 1}, std::vector{1.0, 10.0, 100.0});
  EXPECT_EQ(run(graph, {steps})[0], (std::vector<double>{1, 21, 12, 10, 0, 0}));
}

}  // namespace
}  // namespace kiln
