// Loops, rows and movement on the CPU agree with the interpreter.
#include <gmock/gmock.h>

#include <cmath>

#include "../graph_comparison.h"
#include "../graph_text.h"
#include "../random_graph.h"
#include "base/error.h"
#include "cpu_checks.h"
#include "eval/interpreter.h"
#include "ops/composites.h"

namespace kiln {
namespace {

FOR_EACH_ISA(Regions);

TEST_P(Regions, RandomGraphs) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const auto graph = random_graph(seed);
    const Precision precision =
        std::array{Precision::FP32, Precision::FP32, Precision::FP16, Precision::BF16}[seed % 4];
    CpuEngine engine(*graph, {GetParam(), precision, 1, kLargestSizes});
    for (const Bindings& sizes : {kLargestSizes, kSmallestSizes, with_sizes({{"batch", 3}, {"length", 19}})}) {
      // Narrow storage is the lowering's doing, so the lowered graph is the yardstick.
      const std::vector<Tensor> inputs = seeded_inputs(*graph, sizes);
      Bindings known = sizes;
      const std::vector<Tensor> expected = evaluate(engine.lowered(), inputs, known);
      const std::vector<Tensor> actual = engine.run(inputs, sizes);
      for (size_t index = 0; index < expected.size(); ++index) {
        ASSERT_LT(relative_error(actual[index], expected[index]), precision == Precision::FP32 ? 1e-5 : 1e-2)
            << "seed " << seed << "\n"
            << to_text(engine.lowered(), kTerse);
      }
    }
  }
}

TEST_P(Regions, FunctionsAreAccurateEverywhere) {
  std::vector<double> points{0, -0.0, INFINITY, -INFINITY, NAN, 88.7, -87.3, 3e38, -3e38, 1e-40};
  for (int step = 0; step < 1362; ++step) {  // From 1e-30 to 1e10.
    const double x = 1e-30 * std::pow(1.07, step);
    points.insert(points.end(), {x, -x});
  }
  const std::array inputs{Tensor::from_reals(DType::F32, {std::ssize(points)}, points)};
  for (const std::string op :
       {"exp %x", "log %x", "tanh %x", "erf %x", "sqrt %x", "floor %x", "ceil %x", "round %x", "sign %x", "absolute %x",
        "negate %x", "sin %x", "cos %x", "gelu %x tanh=0", "gelu %x tanh=1", "maximum %x, %one", "minimum %one, %x"}) {
    const auto graph = parse_test_graph(
        format("%x = input \"x\" f32[{}]\n%one = constant f32[] {{1}}\n%y = {}\noutput \"y\" %y", points.size(), op));
    Bindings none;
    const Tensor expected = evaluate(*graph, inputs, none).front();
    const Tensor actual = CpuEngine(*graph, {GetParam()}).run(inputs, none).front();
    for (size_t index = 0; index < points.size(); ++index) {
      // GELU cancels for negative inputs, in its definition too.
      const double scale = op.starts_with("gelu") ? std::min(std::abs(points[index]), 8.0) : 0;
      const double wanted = expected.real(index);
      const double tolerance = std::isfinite(wanted) ? 5e-7 * std::max(std::abs(wanted), scale) + 3e-45 : 0;
      ASSERT_THAT(actual.real(index), testing::NanSensitiveDoubleNear(wanted, tolerance))
          << op << " at " << points[index];
    }
  }
}

TEST_P(Regions, ChainsOfOpsThatShareAKernel) {
  Graph graph;
  const Value x = graph.add_input("x", {DType::F32, {Size::symbol("a"), Size::symbol("b")}});
  const Value y = graph.add_input("y", {DType::F32, {1, x.size(1)}});
  const Value z = graph.add_input("z", {DType::F32, {x.size(0), 1}});
  const auto other = [&] { return tanh(x * graph.next_id()); };
  for (const Value value :
       {y / (exp(-other()) + 2), z * (3 / (1 + exp(-other()))), minimum(maximum(other(), y), z),
        x * minimum(maximum(other(), z), 0.5), (y - other()) * z, z + other() * y, select(less(other(), y), z, x),
        select(less_equal(z, other()), x, y), select(equal(x, x), y, z), unary(Op::Round, x / z) + y}) {
    graph.add_output(format("y{}", graph.outputs().size()), value);
  }
  CpuEngine engine(graph, {GetParam()});
  for (const int64_t columns : {1, 5, 48, 77, 5000})
    EXPECT_LT(engine.error(with_sizes({{"a", 9}, {"b", columns}})), 1e-6);
}

TEST_P(Regions, CastsToIntegersSaturateAndTakeNaNAsZero) {
  std::vector<double> points{NAN, INFINITY, -INFINITY, -0.0, 0.99, -0.99};
  for (int bits = 0; bits < 66; ++bits) {
    for (const double x : {std::ldexp(1, bits), std::ldexp(1, bits) * (1 - 0x1p-24)})
      points.insert(points.end(), {x, -x});
  }
  const std::array inputs{Tensor::from_reals(DType::F32, {std::ssize(points)}, points)};
  for (const DType dtype : {DType::I8, DType::U8, DType::I32, DType::I64, DType::U64}) {
    Graph graph;
    graph.add_output("y", cast(graph.add_input("x", {DType::F32, {std::ssize(points)}}), dtype));
    const Tensor actual = CpuEngine(graph, {GetParam()}).run(inputs, {}).front();
    dispatch(dtype, [&]<typename T>(T) {
      if constexpr (std::is_integral_v<T>) {
        using Limits = std::numeric_limits<T>;
        for (size_t index = 0; index < points.size(); ++index) {
          const long double x = std::isnan(points[index]) ? 0 : points[index];
          ASSERT_EQ(actual.data<T>()[index], static_cast<T>(std::clamp<long double>(x, Limits::min(), Limits::max())))
              << to_string(dtype) << " of " << points[index];
        }
      }
    });
  }
}

TEST_P(Regions, GroupNormOfChannelsLastImages) {
  for (const int64_t width : {2, 10, 64}) {
    Graph graph;
    graph.add_output(
        "y", normalize(graph.add_input("x", {DType::F32, {Size::symbol("a"), Size::symbol("b"), 5, width}}), {1, 3},
                       1e-5, true));
    CpuEngine engine(graph, {GetParam(), Precision::FP32, 2});
    for (const auto& [a, b] : std::vector<std::array<int64_t, 2>>{{0, 3}, {1, 1}, {3, 700}})
      EXPECT_LT(engine.error(with_sizes({{"a", a}, {"b", b}})), 1e-5) << width;
  }
}

TEST_P(Regions, ReductionsOverAnyAxes) {
  for (const Op combine : {Op::Add, Op::Maximum, Op::Minimum, Op::Multiply}) {
    for (const Integers& axes : std::vector<Integers>{{0}, {1}, {2}, {1, 2}, {0, 2}, {0, 1, 2}}) {
      Graph graph;
      const Value x = graph.add_input("x", {DType::F32, {Size::symbol("a"), Size::symbol("b"), Size::symbol("c")}});
      const Value total = reduce(combine, x * 0.01 + 1, axes);
      graph.add_output("total", total);
      graph.add_output("share", x / total);
      graph.add_output("count", reduce(combine, cast(less(x, 0.9), DType::I32), axes));
      CpuEngine engine(graph, {GetParam(), Precision::FP32, 3});
      for (const auto& [a, b, c] :
           std::vector<std::array<int64_t, 3>>{{1, 1, 1}, {3, 0, 2}, {2, 3, 0}, {7, 130, 19}, {1, 2, 17000}}) {
        EXPECT_LT(engine.error(with_sizes({{"a", a}, {"b", b}, {"c", c}})), combine == Op::Multiply ? 1e-4 : 1e-5)
            << to_string(combine) << bracketed(axes) << " of " << a << "x" << b << "x" << c;
      }
    }
  }
}

TEST_P(Regions, MaximumKeepsNaN) {
  const auto graph = parse_test_graph(
      "%x = input \"x\" f32[40, 40]\n%a = reduce %x axes=(1) combine=maximum\n"
      "%b = reduce %x axes=(0) combine=minimum\noutput \"a\" %a\noutput \"b\" %b");
  const std::vector<Tensor> inputs = seeded_inputs(*graph, {});
  for (int64_t row = 0; row < 40; row += 2) inputs[0].data<float>()[row * 41] = NAN;
  EXPECT_EQ(CpuEngine(*graph, {GetParam()}).error(inputs, {}), 0);
}

TEST_P(Regions, EveryElementTypeMovesAndComputes) {
  for (int index = 0; index <= static_cast<int>(DType::F64); ++index) {
    const auto dtype = static_cast<DType>(index);
    Graph graph;
    const Value x = graph.add_input("x", {dtype, {Size::symbol("a"), Size::symbol("b")}});
    const Value turned = transpose(x, {1, 0});
    graph.add_output("moved", pad(concat({turned, turned}, 1), {1, 2}, {0, 1}, 1.0));
    graph.add_output("picked", gather(x, iota(graph, x.size(1)) * -1, 1));
    graph.add_output("chosen", select(less(cast(x, DType::F32), 0.5), x, 1.0));
    if (!is_narrow_float(dtype) && dtype != DType::Bool) {
      graph.add_output("ordered", select(less_equal(x, 0.0), minimum(x, 0.5), cast(equal(x, 1.0), dtype)));
      graph.add_output("sums", cumsum(x, 0) - cumsum(x, 1));
      graph.add_output("product", matmul(x, turned));
      graph.add_output("peak", maximum(x, reduce(Op::Maximum, x * x, {1})));
    }
    CpuEngine engine(graph, {GetParam(), Precision::FP32, 2});
    for (const auto& [a, b] : std::vector<std::array<int64_t, 2>>{{0, 3}, {3, 0}, {1, 1}, {5, 7}, {70, 131}}) {
      EXPECT_LT(engine.error(with_sizes({{"a", a}, {"b", b}})), 1e-6) << to_string(dtype) << " " << a << "x" << b;
    }
  }
}

TEST(CpuRegions, SizesFollowTheDataFromRunToRun) {
  Graph graph;
  const Value x = graph.add_input("x", {DType::F32, {6}});
  const Value places = nonzero(less(0.0, x));
  const Value kept = gather(x, places, 0);
  graph.add_output("kept", softmax(kept, 0));
  graph.add_output("doubled", scatter(x, places, kept * 2));
  CpuEngine engine(graph, {});
  const Bindings sizes{{*places.size(0).symbol_name(), {0, 6}}};
  for (const auto& values : std::vector<std::vector<double>>{
           {1, -1, 2, 0, 3, 4}, {0, 0, 0, 0, 0, 0}, {1, 2, 3, 4, 5, 6}, {6, 5, 4, 3, 2, 1}}) {
    EXPECT_LT(engine.error(std::array{Tensor::from_reals(DType::F32, {6}, values)}, sizes), 1e-6);
  }
}

TEST(CpuRegions, BadIndexNamesItsNodeAndLeavesThePlanUsable) {
  const auto graph = parse_test_graph(
      "%i = input \"i\" i64[2]\n%w = weight \"w\" f32[3, 40]\n"
      "%y = gather %w, %i axis=0 from \"lookup\" \"Gather\"\noutput \"y\" %y");
  CpuEngine engine(*graph, {});
  const auto indices = [](int64_t last) {
    return std::array{Tensor::from_integers(DType::I64, {2}, Integers{0, last})};
  };
  for (const int64_t bad : {3, -4}) {
    EXPECT_THAT([&] { engine.run(indices(bad), {}); },
                testing::ThrowsMessage<Failure>(testing::HasSubstr("\"lookup\"")));
  }
  EXPECT_EQ(engine.error(indices(-3), {}), 0);
}

}  // namespace
}  // namespace kiln
