#include "passes/packing_search.h"

#include <algorithm>

#include "passes/axes.h"

namespace kiln {
namespace {

using Nodes = std::unordered_set<const Node*>;

bool cuts_features_alone(const Node& slice) {
  const auto keeps = [&](int axis) {
    return slice.attributes().sizes("starts")[axis] == 0 && slice.attributes().integers("steps")[axis] == 1;
  };
  return keeps(0) && keeps(1);
}

bool reads_few_tokens(const Node& node) {
  return node.op() == Op::Slice && node.output().size(1).is_constant() && node.attributes().integers("steps")[1] == 1;
}

/// The operand of a Multiply or Select that decides whether a member's token has any effect, if it reads one member.
Value gate_of(const Node& node, const Encoder& encoder) {
  if (std::ranges::count_if(node.inputs(), [&](Value x) { return encoder.holds(x); }) != 1) return {};
  if (node.op() == Op::Multiply) return node.input(encoder.holds(node.input(0)) ? 1 : 0);
  return node.op() == Op::Select ? node.input(0) : Value();
}

class Search {
 public:
  Search(const Node& attention, const Target& target)
      : target_(target),
        nodes_(attention.graph().nodes()),
        encoder_{attention.input(3), attention.input(1).size(0), attention.input(1).size(1)} {
    Values results;
    for (const Node* node : nodes_) {
      if (attends(*node)) results.push_back(node->output());
    }
    for (const Node* node : dependencies_of(results)) before_attention_.insert(node);
  }

  std::optional<Encoder> run() {
    for (const Node* node : nodes_) {
      if (!place(*node)) return std::nullopt;
    }
    const auto is_output = [](const Node* node) { return node->output().is_output(); };
    const bool is_observed = !target_.ignores_padding && std::ranges::any_of(encoder_.members, is_output);
    return is_observed ? std::nullopt : std::optional(encoder_);
  }

 private:
  bool attends(const Node& node) const {
    return masks_keys(node) && node.input(3) == encoder_.bias && encoder_.spans_tokens(node.input(1)) &&
           target_.claims(node);
  }

  /// A gate between two attentions is taken as any other step, since packed tokens are wanted after it.
  bool is_gated(const Node& node) const {
    const Value gate = gate_of(node, encoder_);
    return gate && !before_attention_.contains(&node) && !affected_.contains(&gate.producer()) &&
           encoder_.spans_tokens(gate) && gate.count() == encoder_.batch * encoder_.tokens;
  }

  /// Says whether the node can do without the padding.
  bool place(const Node& node) {
    const auto reads = [&](const Nodes& set) {
      return std::ranges::any_of(node.inputs(), [&](Value x) { return set.contains(&x.producer()); });
    };
    if (attends(node) || reads(affected_)) affected_.insert(&node);
    if (attends(node)) {
      (encoder_.spans_tokens(node.input(0)) ? encoder_.members : encoder_.readers).insert(&node);
    } else if (reads(encoder_.members)) {
      const bool is_tokenwise = encoder_.is_tokenwise(node);
      const bool is_reader = is_tokenwise ? is_gated(node) : reads_few_tokens(node);
      if (!is_reader && !is_tokenwise) return false;
      (is_reader ? encoder_.readers : encoder_.members).insert(&node);
    }
    return true;
  }

  const Target& target_;
  std::vector<Node*> nodes_;
  Encoder encoder_;
  Nodes before_attention_;
  Nodes affected_;
};

}  // namespace

bool Encoder::is_tokenwise(const Node& node) const {
  if (node.inputs().empty() || node.output().is_constant() || !spans_tokens(node.output())) return false;
  if (is_pointwise(node)) return true;
  if (node.op() == Op::Gather) {
    return node.attributes().integer("axis") == 0 && !holds(node.input(0)) && spans_tokens(node.input(1));
  }
  if (!spans_tokens(node.input(0))) return false;
  const auto are_features = [](const Integers& axes) {
    return std::ranges::all_of(axes, [](int64_t axis) { return axis >= 2; });
  };
  switch (node.op()) {
    case Op::Reshape:
    case Op::Expand: return true;
    case Op::Slice: return cuts_features_alone(node);
    case Op::Transpose: return permutation_of(node.output())[0] == 0 && permutation_of(node.output())[1] == 1;
    case Op::Concat: return are_features({node.attributes().integer("axis")});
    default: break;
  }
  const std::optional<Integers> axes = combined_axes(node);
  return axes && are_features(*axes) && (!is_projection(node) || node.input(1).is_constant());
}

Value Encoder::tokens_read_by(const Node& reader) const {
  if (reader.op() == Op::Slice) {
    Graph& graph = reader.graph();
    const Value place = iota(graph, tokens) - size_scalar(graph, reader.attributes().sizes("starts")[1]);
    return binary(Op::Both, less_equal(0.0, place), less(place, size_scalar(graph, reader.output().size(1))));
  }
  const Value is_set = cast(reshape(gate_of(reader, *this), {batch, tokens}), DType::Bool);
  return reader.op() == Op::Select && holds(reader.input(2)) ? unary(Op::Invert, is_set) : is_set;
}

bool masks_keys(const Node& node) {
  if (node.op() != Op::Attention || node.inputs().size() != 4 || node.attributes().integer("causal") != 0) return false;
  const Value key = node.input(1), bias = node.input(3);
  return !bias.is_constant() && key.size(1) != 1 && bias.shape() == Shape{key.size(0), 1, 1, key.size(1)};
}

std::optional<Encoder> find_encoder(const Node& attention, const Target& target) {
  return Search(attention, target).run();
}

}  // namespace kiln
