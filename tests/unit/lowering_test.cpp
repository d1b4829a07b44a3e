// The rewrites that depend on the target: each gives the steps that it is meant to, and the same results.
#include <gtest/gtest.h>

#include <random>

#include "base/format.h"
#include "graph_text.h"
#include "lowering_checks.h"
#include "ops/composites.h"
#include "passes/pipeline.h"
#include "runtime/schedule.h"

namespace kiln {
namespace {

const Target kHalf = generating_target(DType::F16);
const Target kSingle = generating_target(DType::F32);

struct Layer {
  Integers filter;  ///< [out, taps..., in]
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  Op op = Op::Conv;
  bool planar = true;
};

/// One layer over an image with dynamic sizes s0, s1...
std::unique_ptr<Graph> graph_of(const Layer& layer) {
  const size_t rank = layer.filter.size() - 2;
  auto graph = parse_test_graph(format("%w = weight \"w\" f32{}\noutput \"y\" %w", bracketed(layer.filter)));
  Shape shape{Size::symbol("batch")};
  Integers to_channels_last{0};
  for (size_t axis = 0; axis < rank; ++axis) {
    shape.push_back(Size::symbol(format("s{}", axis)));
    to_channels_last.push_back(static_cast<int64_t>(axis) + 2);
  }
  to_channels_last.push_back(1);
  shape.insert(layer.planar ? shape.begin() + 1 : shape.end(), layer.filter.back());
  Value x = graph->add_input("x", {DType::F32, shape});
  if (layer.planar) x = transpose(x, to_channels_last);
  const Shape padding(rank, layer.padding);
  const Window window{Integers(rank, layer.stride), Integers(rank, layer.dilation), padding, padding};
  graph->set_output(0, (layer.op == Op::Conv ? conv : conv_transpose)(x, graph->outputs()[0].value, window, 1));
  return graph;
}

/// The steps of a layer in half precision: "copy" for a Loop, and an anchor with the shape of its weights.
std::string anchors_of(const Layer& layer) {
  const std::unique_ptr<Graph> graph = graph_of(layer);
  lower(*graph, kHalf);
  std::vector<std::string> steps;
  for (const Step& step : Schedule(*graph).steps) {
    const Node* anchor = step.region.anchor();
    steps.push_back(anchor == nullptr ? "copy" : to_string(anchor->op()) + bracketed(anchor->input(1).shape()));
  }
  return join(steps, ", ");
}

TEST(Lowering, ConvolutionsTakeShapesThatSuitMatrixUnits) {
  EXPECT_EQ(anchors_of({{32, 1, 1, 16}}), "copy, matmul[16, 32]");
  EXPECT_EQ(anchors_of({{32, 14, 14, 3}, 14}), "copy, matmul[592, 32]");
  EXPECT_EQ(anchors_of({{64, 7, 7, 3}, 2, 3}), "copy, conv[64, 4, 4, 16]");
  EXPECT_EQ(anchors_of({{64, 3, 3, 3}, 1, 1}), "copy, conv[64, 3, 1, 16]");
  EXPECT_EQ(anchors_of({{32, 3, 3, 3, 1}, 1, 1}), "copy, conv[32, 3, 1, 1, 16]");
  EXPECT_EQ(anchors_of({{16, 250, 1}}), "copy, conv[16, 32, 8]");
  EXPECT_EQ(anchors_of({{32, 3, 3, 58}, 1, 1}), "copy, conv[32, 3, 3, 64]");
  EXPECT_EQ(anchors_of({.filter = {8, 2, 2, 2, 16}, .stride = 2, .op = Op::ConvTranspose}),
            "copy, matmul[16, 64], copy");
  EXPECT_EQ(anchors_of({{8, 4, 4, 16}, 2, 1, 1, Op::ConvTranspose}), "copy, conv[32, 2, 2, 16], copy");
  EXPECT_EQ(anchors_of({{8, 3, 3, 16}, 1, 1, 1, Op::ConvTranspose}), "copy, conv[8, 3, 3, 16]");
  EXPECT_EQ(anchors_of({.filter = {32, 2, 2, 16}, .stride = 2, .planar = false}), "copy, conv[32, 2, 2, 16]");
}

TEST(Lowering, RewrittenConvolutionsKeepTheirResults) {
  std::mt19937 random(7);
  const auto from_one_to = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t rank = from_one_to(3);
    const int64_t taps = from_one_to(rank == 1 ? 40 : 4);
    const bool tiles = trial % 3 == 0;
    Layer layer{Integers(rank + 2, taps)};
    layer.filter.front() = 3;
    layer.filter.back() = from_one_to(6);
    layer.stride = tiles ? taps : from_one_to(3);
    layer.op = trial % 7 < 2 ? Op::ConvTranspose : Op::Conv;
    layer.padding = tiles ? 0 : layer.op == Op::Conv ? from_one_to(3) - 1 : from_one_to(4) - 2;
    layer.dilation = trial % 5 == 1 ? 2 : 1;
    layer.planar = trial % 2 == 0;
    Bindings sizes{{"batch", {2, 2}}};
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t size =
          (layer.op == Op::Conv ? (taps - 1) * layer.dilation : 2 * std::abs(layer.padding)) + from_one_to(5);
      sizes[format("s{}", axis)] = {size, size};
    }
    ASSERT_LT(lowering_error(*graph_of(layer), kSingle, sizes), 1e-5) << "trial " << trial;
  }
}

constexpr std::string_view kInstanceNorm = R"(
  %x = input "x" f32[batch, depth, height, width, 8]
  %far = constant f32[] {100}
  %gain = weight "gain" f32[1, 1, 1, 1, 8]
  %bias = weight "bias" f32[1, 1, 1, 1, 8]
  %w = weight "w" f32[8, 8]
  %mixed = matmul %x, %w
  %shifted = add %mixed, %far
  %normal = normalize %shifted axes=(1, 2, 3) centred=1 epsilon=1e-5
  %scaled = multiply %normal, %gain
  %y = add %scaled, %bias
  output "y" %y)";

Bindings volume(int64_t depth, int64_t height, int64_t width) {
  return {{"batch", {2, 2}}, {"depth", {depth, depth}}, {"height", {height, height}}, {"width", {width, width}}};
}

TEST(Lowering, LongNormReadsItsDataOnceForBothMoments) {
  const auto graph = parse_test_graph(kInstanceNorm);
  EXPECT_EQ(lowered_steps(*graph, kSingle),
            R"(
(f32 f32) matmul add -> (f32)
(f32) slice pad subtract pad reduce multiply reduce -> (f32 f32)
(f32 f32 f32 f32 f32) slice pad reduce cast divide add negate reduce divide multiply subtract maximum add sqrt divide )"
            "multiply multiply add multiply -> (f32 f32)\n(f32 f32 f32) multiply add -> (f32)\n");
}

TEST(Lowering, SplitNormIsRightAtOtherSizesAndFarFromZero) {
  const auto graph = parse_test_graph(kInstanceNorm);
  for (const Bindings& sizes : {volume(3, 5, 7), volume(9, 11, 13), volume(0, 4, 4)}) {
    EXPECT_LT(lowering_error(*graph, kSingle, sizes), 1e-4);
  }
}

TEST(Lowering, NormOfShortRowsIsOneStepAfterItsProduct) {
  Target target = kSingle;
  target.optimum = volume(4, 4, 4);
  const auto graph = parse_test_graph(kInstanceNorm);
  lower(*graph, target);
  EXPECT_EQ(Schedule(*graph).steps.size(), 2);
}

TEST(Lowering, LongReductionsOfEachKindAreSplit) {
  Target target = kSingle;
  target.optimum = {{"length", {1 << 20, 1 << 20}}};
  for (const std::string_view reduction :
       {"reduce %x axes=(1) combine=add", "reduce %x axes=(1, 3) combine=maximum",
        "reduce %x axes=(0, 1, 2, 3) combine=minimum", "normalize %x axes=(1, 3) centred=1 epsilon=0.01",
        "normalize %x axes=(1) centred=0 epsilon=0.01", "softmax %x axis=1"}) {
    const auto graph =
        parse_test_graph(format("%x = input \"x\" f32[2, length, 3, 4]\n%y = {}\noutput \"y\" %y", reduction));
    EXPECT_NE(lowered_steps(*graph, target).find("pad"), std::string::npos) << reduction;
    EXPECT_LT(lowering_error(*graph, target, {{"length", {700, 700}}}), 1e-5) << reduction;
  }
}

}  // namespace
}  // namespace kiln
