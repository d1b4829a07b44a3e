// Packed tokens give the results of the padded graph for every mask, and only where no output observes the padding.
#include <gtest/gtest.h>

#include <limits>

#include "eval/interpreter.h"
#include "graph_comparison.h"
#include "graph_text.h"
#include "lowering_checks.h"
#include "ops/composites.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

constexpr double kLowest = std::numeric_limits<float>::lowest();
constexpr int64_t kTokens = 4;

struct Model {
  explicit Model(double fill = kLowest, AttentionOptions given = {.scale = 0.5})
      : bias(reshape(select(cast(mask, DType::Bool), scalar(*graph, 0, DType::F32), fill), {batch, 1, 1, tokens})),
        options(given) {}

  Value weight(int index) const { return weights[index]; }
  Value heads(Value x) const { return reshape(x, {batch, x.size(1), 2, 4}); }
  Value weights_of_tokens() const { return reshape(cast(mask, DType::F32), {batch, tokens, 1}); }

  Value embeddings() const {
    const Value positions = reshape(cast(iota(*graph, tokens), DType::F32), {1, tokens, 1});
    return normalize(gather(weight(0), graph->inputs()[0], 0) + unary(Op::Sin, positions * weight(3)), {2}, 1e-5, true);
  }

  /// The tokens of `queries` attend to those of x.
  Value layer(Value queries, Value x) const {
    const Value pairs = matmul(x, weight(2));
    const Value key = heads(slice_axis(pairs, 2, 0, 8)), value = heads(slice_axis(pairs, 2, 8, 8));
    const Value mixed = attention(heads(matmul(queries, weight(1))), key, value, bias, options);
    return normalize(gelu(reshape(mixed, queries.shape()), false) + queries, {2}, 1e-5, true) * weight(3);
  }

  Value hidden() const { return layer(layer(embeddings(), embeddings()), layer(embeddings(), embeddings())); }

  std::unique_ptr<Graph> graph = parse_test_graph(R"(
      %ids = input "ids" i64[batch, tokens]
      %mask = input "mask" i64[batch, tokens]
      %0 = weight "table" f32[2, 8]
      %1 = weight "query" f32[8, 8]
      %2 = weight "pairs" f32[8, 16]
      %3 = weight "scale" f32[8]
      output "0" %0
      output "1" %1
      output "2" %2
      output "3" %3)");
  Values weights = graph->output_values();
  Value mask = graph->inputs()[1];
  Size batch = mask.size(0), tokens = mask.size(1);
  Value bias;
  AttentionOptions options;
};

Target packing_target(int64_t operations = 0) {
  Target target = generating_target(DType::F32);
  target.packing_operations = operations;
  return target;
}

/// Checks the output over one batch that holds every mask. Gives how many tokens ran, or nothing if all did.
std::optional<int64_t> tokens_run(const Model& model, Value output, const Target& target = packing_target()) {
  model.graph->add_output("y", output);
  const std::unique_ptr<Graph> lowered = model.graph->clone();
  lower(*lowered, target);

  constexpr int64_t kBatch = 1 << kTokens;
  Bindings sizes{{"batch", {kBatch, kBatch}}, {"tokens", {kTokens, kTokens}}};
  std::vector<Tensor> inputs = seeded_inputs(*model.graph, sizes);
  for (int64_t at = 0; at < kBatch * kTokens; ++at) inputs[1].data<int64_t>()[at] = (at / kTokens >> at % kTokens) & 1;
  const Tensor expected = evaluate(*model.graph, inputs, sizes).back();
  EXPECT_LT(relative_error(evaluate(*lowered, inputs, sizes).back(), expected), 1e-5);
  for (const Requirement& requirement : lowered->requirements()) requirement.check(sizes);
  check_lowered(*lowered, target, sizes);

  sizes.erase("batch");
  sizes.erase("tokens");
  return sizes.empty() ? std::nullopt : std::optional(sizes.begin()->second.high);
}

// Of the 64 tokens, 32 are not masked, and 4 make up the sequence that is all masked. 7 other sequences mask any one.
constexpr int64_t kKeys = 36, kKeysAndOneToken = 43;

TEST(Packing, KeepsTheTokenThatAClassifierReads) {
  for (const double fill : {kLowest, -1e9, -std::numeric_limits<double>::infinity()}) {
    for (const bool guarded : {false, true}) {
      const Model model(fill, {.zero_masked_rows = guarded});
      const Value first = slice_axis(model.hidden(), 1, 0, 1);
      EXPECT_EQ(tokens_run(model, model.layer(first, model.hidden())), kKeysAndOneToken) << fill;
    }
  }
}

TEST(Packing, KeepsTheLastToken) {
  const Model model;
  const Value last = slice_axis(slice_axis(model.hidden(), 1, model.tokens - 1, 1), 2, 2, 3);
  EXPECT_EQ(tokens_run(model, last), kKeysAndOneToken);
}

TEST(Packing, SeesThroughAWeightedSum) {
  for (const double fill : {kLowest, -std::numeric_limits<double>::infinity()}) {
    const Model model(fill);
    EXPECT_EQ(tokens_run(model, reduce(Op::Add, model.hidden() * model.weights_of_tokens(), {1})), kKeys);
  }
}

TEST(Packing, SeesThroughASelection) {
  const Model model;
  const Value is_padding = equal(model.weights_of_tokens(), 0);
  EXPECT_EQ(tokens_run(model, reduce(Op::Maximum, select(is_padding, -100.0, model.hidden()), {1})), kKeys);
}

TEST(Packing, KeepsPaddingThatIsGivenWeight) {
  const Model model;
  EXPECT_EQ(tokens_run(model, model.hidden() * (1 - model.weights_of_tokens())), 64);
}

TEST(Packing, KeepsKeysThatAreOnlyDiscouraged) {
  const Model model(-3);
  EXPECT_EQ(tokens_run(model, slice_axis(model.hidden(), 1, 0, 1)), 64);
}

TEST(Packing, CarriesWhatWasReadBackToTheTokens) {
  const Model model;
  const Value x = model.hidden() * model.weights_of_tokens() + slice_axis(model.hidden(), 1, 1, 1);
  EXPECT_EQ(tokens_run(model, slice_axis(model.layer(x, x), 1, 1, 1)), kKeysAndOneToken);
}

TEST(Packing, LeavesObservedPaddingAlone) {
  const std::vector<std::function<Value(const Model&)>> outputs{
      [](const Model& model) { return model.hidden(); },
      [](const Model& model) { return mean(model.hidden(), {1}); },
      [](const Model& model) { return slice_axis(model.hidden(), 1, 1, model.tokens - 1); },
      [](const Model& model) { return slice_axis(cumsum(model.hidden(), 1), 1, 2, 1); },
      [](const Model& model) { return slice_axis(softmax(model.hidden(), 0), 1, 0, 1); },
      [](const Model& model) { return model.hidden() * reduce(Op::Add, model.hidden(), {2}); },
  };
  for (const auto& output : outputs) {
    const Model model;
    EXPECT_EQ(tokens_run(model, output(model)), std::nullopt);
  }
}

TEST(Packing, LeavesCausalAttentionAlone) {
  const Model model(kLowest, {.causal = true});
  EXPECT_EQ(tokens_run(model, slice_axis(model.hidden(), 1, 1, 1)), std::nullopt);
}

TEST(Packing, WaitsForALargeOptimum) {
  for (const int64_t batch : {1, 1000}) {
    const Model model;
    Target target = packing_target(100'000);
    target.optimum = {{"batch", {batch, batch}}, {"tokens", {10, 10}}};
    EXPECT_EQ(tokens_run(model, slice_axis(model.hidden(), 1, 0, 1), target).has_value(), batch > 1);
  }
}

}  // namespace
}  // namespace kiln
