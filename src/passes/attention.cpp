// Finds softmax(scores) . value, where the scores are query . key after any scales, biases and masks.
//
// Scores are taken to be finite where they are masked: a mask that selects and one that adds are then the same.
#include "passes/attention.h"

#include <algorithm>
#include <cmath>

#include "passes/axes.h"
#include "passes/canonical.h"

namespace kiln {
namespace {

constexpr int kMostSteps = 12;
/// Adding any real score to a number this low leaves it as it is.
constexpr double kAbsorbingScore = -1e30;

/// scale * product + bias
struct Scores {
  const Node* product;
  double scale = 1;
  Value bias;  ///< May be null.
};

/// Whether the value is a Reshape of the batch axes alone.
bool regroups_matrices(Value x) {
  if (x.op() != Op::Reshape) return false;
  const Value source = operand_of(x);
  return std::min(x.rank(), source.rank()) >= 2 && x.size(-1) == source.size(-1) && x.size(-2) == source.size(-2);
}

std::optional<Scores> parse_scores(Value x, int depth);

/// The scores in one operand of an elementwise node.
std::optional<Scores> parse_operand(const Node& node, size_t index, int depth) {
  if (is_broadcast(node.input(index), node.output().shape())) return std::nullopt;
  return parse_scores(node.input(index), depth + 1);
}

std::optional<Scores> parse_biased(const Node& node, int depth) {
  for (const size_t index : {0, 1}) {
    std::optional<Scores> scores =
        index == 0 || node.op() == Op::Add ? parse_operand(node, index, depth) : std::nullopt;
    if (!scores) continue;
    const Value term = node.op() == Op::Add ? node.input(1 - index) : -node.input(1);
    scores->bias = scores->bias ? make(node.graph(), Op::Add, {scores->bias, term}) : term;
    return scores;
  }
  return std::nullopt;
}

std::optional<Scores> parse_masked(const Node& node, int depth) {
  for (const size_t kept : {1, 2}) {
    // A row that is all masked must come out even, so as a bias the fill has to absorb the scores. Any masking fill may
    // be lowered that far, unless more is done to it before the softmax.
    const std::optional<double> fill = known_scalar(node.input(3 - kept));
    if (!fill || !(*fill <= (depth == 0 ? kMaskingScore : kAbsorbingScore))) continue;
    std::optional<Scores> scores = parse_operand(node, kept, depth);
    if (!scores) continue;
    Values operands = node.inputs();
    operands[kept] = scores->bias ? scores->bias : scalar(node.graph(), 0, DType::F32);
    operands[3 - kept] = scalar(node.graph(), std::min(*fill, kAbsorbingScore), DType::F32);
    scores->bias = remake(node, operands);
    return scores;
  }
  return std::nullopt;
}

/// (key . query)^T = query^T . key^T, which is how an einsum may order its operands.
std::optional<Scores> parse_transposed(Value x) {
  const Value product = operand_of(x);
  if (product.op() != Op::MatMul || !product.has_one_user() || operand_of(product, 1).rank() != x.rank()) {
    return std::nullopt;
  }
  Integers swap = first_axes(x.rank());
  std::iter_swap(swap.end() - 2, swap.end() - 1);
  if (permutation_of(x) != swap) return std::nullopt;
  const Values operands{permuted(operand_of(product, 1), swap), permuted(operand_of(product, 0), swap)};
  return Scores{&x.graph().add(Op::MatMul, operands)};
}

std::optional<Scores> parse_scores(Value x, int depth) {
  const Node& node = x.producer();
  if (depth > kMostSteps || !x.has_one_user()) return std::nullopt;
  if (node.op() == Op::MatMul) return node.input(1).rank() == x.rank() ? std::optional(Scores{&node}) : std::nullopt;
  if (node.op() == Op::Add || node.op() == Op::Subtract) return parse_biased(node, depth);
  if (node.op() == Op::Select) return parse_masked(node, depth);
  if (node.op() == Op::Transpose) return parse_transposed(x);
  const std::optional<double> scale = scale_of(node);
  if (!scale && !regroups_matrices(x)) return std::nullopt;
  std::optional<Scores> scores = parse_scores(node.input(0), depth + 1);
  if (!scores) return std::nullopt;
  scores->scale *= scale.value_or(1);
  if (scores->bias) {
    scores->bias = scale ? scores->bias * *scale : reshape_operand(scores->bias, node.input(0).shape(), x.shape());
  }
  return scores;
}

/// w, if the value is select(w == w, w, 0): PyTorch's guard against rows that are all masked.
std::optional<Value> before_nan_guard(Value x) {
  if (x.op() != Op::Select || known_scalar(operand_of(x, 2)) != 0) return std::nullopt;
  const Value test = operand_of(x, 0), weights = operand_of(x, 1);
  const bool is_guard = test.op() == Op::Equal && test.producer().inputs() == Values{weights, weights};
  const bool is_private = test.has_one_user() && weights.users().size() == 3 && !weights.is_output();
  return is_guard && is_private ? std::optional(weights) : std::nullopt;
}

/// Weights that are set to zero where a condition is not `visible`. Keras masks them so, besides the scores.
struct MaskedWeights {
  Value weights;
  Value condition;
  bool visible;

  static std::optional<MaskedWeights> of(Value x) {
    for (const size_t side : {0, 1}) {
      if (x.op() == Op::Select && known_scalar(operand_of(x, 2 - side)) == 0) {
        return MaskedWeights{operand_of(x, 1 + side), operand_of(x), side == 0};
      }
      if (x.op() == Op::Multiply && operand_of(x, side).op() == Op::Cast) {
        return MaskedWeights{operand_of(x, 1 - side), operand_of(operand_of(x, side)), true};
      }
    }
    return std::nullopt;
  }

  /// If the bias masks the same scores, only rows that are all masked change. They become zero, as under this bias.
  std::optional<Value> infinite_bias(Value bias) const {
    const size_t hidden = visible ? 2 : 1;
    if (!bias || bias.op() != Op::Select || operand_of(bias) != condition) return std::nullopt;
    if (!(known_scalar(operand_of(bias, hidden)).value_or(0) <= kMaskingScore)) return std::nullopt;
    Values operands = bias.producer().inputs();
    operands[hidden] = scalar(bias.graph(), -INFINITY, DType::F32);
    return remake(bias.producer(), operands);
  }
};

/// How many heads a model has merged into the first axis of its queries.
Size merged_heads(Value query) {
  int64_t axis = 0;
  for (; query.op() == Op::Transpose || scale_of(query.producer()); query = operand_of(query)) {
    if (query.op() == Op::Transpose) axis = permutation_of(query)[axis];
  }
  if (query.op() != Op::Reshape) return 1;
  const std::optional<Factoring> factoring = factor(operand_of(query).shape(), query.shape());
  if (!factoring || factoring->to[axis].empty()) return 1;
  const int64_t last = factoring->to[axis].back();
  // With one factor, the axis is heads only if it was split off the features.
  const bool is_split = !factoring->from.back().empty() && factoring->from.back().front() == last;
  return factoring->to[axis].size() > 1 || is_split ? factoring->factors[last] : 1;
}

std::optional<Value> find_attention(const Node& node) {
  if (node.op() != Op::MatMul || node.output().dtype() != DType::F32 || node.output().is_constant() ||
      node.input(1).rank() != node.output().rank()) {
    return std::nullopt;
  }
  AttentionOptions options;
  Value weights = node.input(0);
  while (regroups_matrices(weights) && weights.has_one_user()) weights = operand_of(weights);
  if (!weights.has_one_user()) return std::nullopt;
  const std::optional<Value> unguarded = before_nan_guard(weights);
  const std::optional<MaskedWeights> masked = unguarded ? std::nullopt : MaskedWeights::of(weights);
  if (masked && (!masked->weights.has_one_user() || masked->weights.type() != weights.type())) return std::nullopt;
  options.zero_masked_rows = unguarded || masked;
  weights = masked ? masked->weights : unguarded.value_or(weights);
  if (weights.op() != Op::Softmax || combined_axes(weights.producer()) != Integers{weights.rank() - 1}) {
    return std::nullopt;
  }
  std::optional<Scores> scores = parse_scores(operand_of(weights), 0);
  if (!scores) return std::nullopt;
  if (masked) {
    const std::optional<Value> bias = masked->infinite_bias(scores->bias);
    if (!bias) return std::nullopt;
    scores->bias = *bias;
  }
  options.scale = scores->scale;

  const Value query = scores->product->input(0), key = scores->product->input(1), value = node.input(1);
  const Shape& shape = scores->product->output().shape();
  const auto batch_of = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const Shape batch = batch_of(scores->product->output());
  const bool is_shared = product(batch_of(node.input(0))) != product(batch_of(node.output()));
  if (is_shared || !query.size(-1).is_constant() || !value.size(-1).is_constant()) return std::nullopt;
  Size heads = batch.size() >= 2 ? batch.back() : batch.size() == 1 ? merged_heads(query) : 1;
  if (!heads.is_constant() || heads == 0) heads = 1;
  const Size sequences = floor_divide(product(batch), heads);

  const auto with_heads = [&](Value x, Shape full, const Integers& order) {
    full.insert(full.end(), x.shape().end() - 2, x.shape().end());
    return permuted(reshape(broadcast_to(x, full), {sequences, heads, x.size(-2), x.size(-1)}), order);
  };
  const Shape grid{sequences, heads, shape[shape.size() - 2], shape.back()};
  const AttentionCall call{with_heads(query, batch, {0, 2, 1, 3}), with_heads(key, batch, {0, 3, 1, 2}),
                           with_heads(value, batch_of(node.output()), {0, 2, 1, 3}),
                           scores->bias ? with_rank(reshape_operand(scores->bias, weights.shape(), grid), 4) : Value(),
                           options};
  return permuted(call.build(), {0, 2, 1, 3});
}

}  // namespace

AttentionCall AttentionCall::of(const Node& node) {
  const Attributes& attributes = node.attributes();
  return {node.input(0),
          node.input(1),
          node.input(2),
          node.inputs().size() > 3 ? node.input(3) : Value(),
          {attributes.real("scale"), attributes.integer("causal") != 0, attributes.integer("zero_masked_rows") != 0}};
}

std::optional<double> scale_of(const Node& node) {
  if ((node.op() != Op::Multiply && node.op() != Op::Divide) || node.input(1).rank() != 0) return std::nullopt;
  const std::optional<double> number = known_scalar(node.input(1));
  if (!number || !(*number >= 1e-6 && *number <= 1e6)) return std::nullopt;
  return node.op() == Op::Multiply ? *number : 1 / *number;
}

Rewrites attention_rewrites() { return {find_attention}; }

}  // namespace kiln
