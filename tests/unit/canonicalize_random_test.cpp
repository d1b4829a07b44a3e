#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/error.h"
#include "graph_comparison.h"
#include "ir/text.h"
#include "ops/builder.h"
#include "passes/pipeline.h"
#include "random_graph.h"

namespace kiln {
namespace {

/// Elementwise logic on floats, integers and bools, rich in zeros, infinities, NaNs and counted indices.
class RandomLogic {
 public:
  RandomLogic(Graph& graph, unsigned seed) : graph_(graph), random_(seed) {}

  Value real(int depth) {
    if (depth == 0) {
      if (below(2) == 0) return graph_.inputs()[0];
      return scalar(graph_, among({0.0, -0.0, 1.0, -1.0, 2.0, 3.0, HUGE_VAL, -HUGE_VAL}), DType::F32);
    }
    const Value x = real(below(depth));
    switch (below(5)) {
      case 0: return unary(among({Op::Negate, Op::Log}), x);
      case 1: return elementwise(Op::Select, {truth(depth - 1), x, real(below(depth))});
      case 2: return cast(below(2) == 0 ? truth(depth - 1) : whole(depth - 1), DType::F32);
      default:
        return binary(among({Op::Add, Op::Subtract, Op::Multiply, Op::Divide, Op::Minimum, Op::Maximum}), x,
                      real(depth - 1));
    }
  }

  Value whole(int depth) {
    const Size length = graph_.inputs()[0].size(1);
    switch (below(depth == 0 ? 4 : 10)) {
      case 0: return scalar(graph_, below(5) - 2, DType::I64);
      case 1: return iota(graph_, length);
      case 2: return reshape(iota(graph_, length), {length, 1});
      case 3: return size_scalar(graph_, length);
      case 4: return cast(truth(depth - 1), DType::I64);
      case 5: return whole(depth - 1) / among({-2.0, 1.0, 2.0});
      case 6: return cast(cast(whole(depth - 1), among({DType::U8, DType::I8, DType::I32})), DType::I64);
      default: {
        const Value x = whole(below(depth));
        return binary(among({Op::Add, Op::Subtract, Op::Multiply, Op::Minimum, Op::Maximum, Op::Both}), x,
                      whole(depth - 1));
      }
    }
  }

  Value truth(int depth) {
    if (depth == 0) return below(2) == 0 ? graph_.inputs()[1] : scalar(graph_, below(2), DType::Bool);
    const int kind = below(5);
    if (kind == 0) return unary(Op::Invert, truth(depth - 1));
    const auto operand = [&] { return kind == 1 ? truth(depth - 1) : kind == 2 ? real(depth - 1) : whole(depth - 1); };
    const Op op =
        kind == 1 ? among({Op::Both, Op::Either, Op::Differ, Op::Equal}) : among({Op::Equal, Op::Less, Op::LessEqual});
    return elementwise(op, {operand(), operand()});
  }

 private:
  int below(size_t limit) { return static_cast<int>(random_() % limit); }

  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  Graph& graph_;
  std::mt19937 random_;
};

testing::AssertionResult keeps_results(const Graph& graph, Bindings sizes, double tolerance) {
  const std::unique_ptr<Graph> canonical = graph.clone();
  try {
    canonicalize(*canonical);
    if (const double error = change_in_results(graph, *canonical, sizes); error > tolerance)
      fail("the error is {}", error);
    return testing::AssertionSuccess();
  } catch (const Failure& failure) {
    return testing::AssertionFailure() << failure.what() << "\n"
                                       << to_text(graph, kTerse) << "\n"
                                       << to_text(*canonical, kTerse);
  }
}

bool accepts(const Graph& graph, Bindings sizes) {
  try {
    return change_in_results(graph, graph, sizes) == 0;
  } catch (const Failure&) {
    return false;
  }
}

TEST(RandomCanonicalization, KeepsResults) {
  const Bindings empty{{"batch", {0, 0}}, {"length", {3, 3}}};
  for (unsigned seed = 0; seed < 1500; ++seed) {
    const std::unique_ptr<Graph> graph = random_graph(seed);
    const bool is_empty = seed % 4 == 1 && accepts(*graph, empty);
    ASSERT_TRUE(keeps_results(*graph,
                              is_empty        ? empty
                              : seed % 4 == 0 ? kSmallestSizes
                                              : kLargestSizes,
                              1e-5))
        << "seed " << seed;
  }
}

TEST(RandomCanonicalization, KeepsElementwiseLogicExactly) {
  const Size length = Size::symbol("length");
  for (unsigned seed = 0; seed < 1500; ++seed) {
    Graph graph;
    graph.add_input("x", {DType::F32, {1, length}});
    graph.add_input("mask", {DType::Bool, {length, 1}});
    RandomLogic logic(graph, seed);
    graph.add_output("real", logic.real(4));
    graph.add_output("whole", logic.whole(4));
    graph.add_output("truth", logic.truth(4));
    ASSERT_TRUE(keeps_results(graph, {{"length", {seed % 5, seed % 5}}}, 0)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace kiln
