// An encoder's values [batch, tokens, ...] become [1, kept, ...]. A token is kept if it has any weight as a key, or if
// a reader wants it. Each kept key takes its own bias along, so a masked token that is read stays masked, and a
// sequence that is all masked, whose keys then all have weight, is computed as it would be.
#include "passes/packing.h"

#include <algorithm>

#include "base/format.h"
#include "passes/attention.h"
#include "passes/axes.h"
#include "passes/lowering.h"
#include "passes/packing_search.h"
#include "passes/rewrite.h"

namespace kiln {
namespace {

template <typename List>
List with_leading(List list, const List& first_two) {
  list.erase(list.begin(), list.begin() + 2);
  list.insert(list.begin(), first_two.begin(), first_two.end());
  return list;
}

class Packer {
 public:
  explicit Packer(const Encoder& encoder) : encoder_(encoder), graph_(encoder.bias.graph()), nodes_(graph_.nodes()) {
    graph_.set_origin(encoder.bias.producer().origin());
    const Value bias = reshape(encoder.bias, {encoder.batch, encoder.tokens});
    // Infinity less itself is NaN, which keeps the token.
    kept_ = unary(Op::Invert, less_equal(bias - reduce(Op::Maximum, bias, {1}), kMaskingScore));
    for (const Node* node : nodes_) {
      if (!encoder.readers.contains(node) || node->op() == Op::Attention) continue;
      kept_ = binary(Op::Either, kept_, encoder.tokens_read_by(*node));
    }
    positions_ = make(graph_, Op::NonZero, {reshape(kept_, {kept_.count()})},
                      {{"symbol", format("nonzero_kept_{}", kept_.producer().id())}});
    const Value so_far = cumsum(cast(kept_, DType::I32), 1);
    const Value lengths = reshape(reduce(Op::Add, cast(kept_, DType::I32), {1}), {encoder.batch});
    starts_ = cumsum(pad(lengths, {1}, {0}), 0);
    rows_ = so_far + reshape(slice_axis(starts_, 0, 0, encoder.batch), {encoder.batch, 1}) - 1;
    bias_ = reshape(gathered(bias), {1, 1, 1, count()});
  }

  const Size& count() const { return positions_.size(0); }

  void run() {
    for (const Node* node : nodes_) {
      graph_.set_origin(node->origin());
      if (encoder_.members.contains(node)) {
        packed(node->output());
      } else if (encoder_.readers.contains(node)) {
        replacements_[node->output()] = read(*node);
      } else if (std::ranges::any_of(node->inputs(), [&](Value x) { return replacements_.contains(x); })) {
        replacements_[node->output()] = remake(*node, padded_operands(*node));
      }
    }
    for (size_t index = 0; index < graph_.outputs().size(); ++index) {
      graph_.set_output(index, padded(graph_.outputs()[index].value));
    }
    graph_.erase_dead();
  }

 private:
  Shape packed_shape(Value x) const { return with_leading(x.shape(), {1, count()}); }

  /// The kept tokens of an operand that broadcasts over the tokens.
  Value gathered(Value x) const {
    const Value whole = broadcast_to(x, with_leading(x.shape(), {encoder_.batch, encoder_.tokens}));
    return gather(reshape(whole, with_leading(x.shape(), {1, kept_.count()})), positions_, 1);
  }

  Value packed(Value x) {
    if (x.rank() == 0 || (x.size(0) == 1 && x.size(1) == 1)) return padded(x);
    if (const auto found = packed_.find(x); found != packed_.end()) return found->second;
    // The steps that lead up to the encoder are packed too, as far back as they can be.
    const bool is_remade = encoder_.holds(x) || encoder_.is_tokenwise(x.producer());
    const Value result = is_remade ? remake_packed(x.producer()) : gathered(padded(x));
    return packed_[x] = result;
  }

  Value remake_packed(const Node& node) {
    if (node.op() == Op::Attention) return attend(node, packed(node.input(0)), starts_);
    if (node.op() == Op::Gather) return gather(padded(node.input(0)), packed(node.input(1)), 0);
    if (const std::optional<Integers> axes = combined_axes(node)) {
      return remake_combining(node, packed(node.input(0)), *axes);
    }
    Values operands = node.inputs();
    for (Value& operand : operands) operand = packed(operand);
    if (is_pointwise(node)) return remake_pointwise(node, operands);
    Attributes attributes = node.attributes();
    if (node.op() != Op::Transpose && node.op() != Op::Concat) attributes.set("shape", packed_shape(node.output()));
    return make(graph_, node.op(), operands, attributes);
  }

  Value attend(const Node& node, Value query, Value query_starts) {
    const AttentionCall call = AttentionCall::of(node);
    const Value key = packed(call.key), value = packed(call.value);
    return packed_attention(query, key, value, bias_, {query_starts, call.query.size(1)}, {starts_, encoder_.tokens},
                            call.options);
  }

  /// The value in its own shape. Of a member, the tokens that are not kept become zeros.
  Value padded(Value x) {
    if (!encoder_.holds(x)) return replacements_.contains(x) ? replacements_.at(x) : x;
    Shape spread(x.rank(), 1);
    return select(reshape(kept_, with_leading(spread, kept_.shape())), tokens_at(x, rows_), 0.0);
  }

  Values padded_operands(const Node& node) {
    Values operands = node.inputs();
    for (Value& operand : operands) operand = padded(operand);
    return operands;
  }

  Value tokens_at(Value x, Value rows) {
    return gather(reshape(packed(x), with_leading(x.shape(), {count()})), rows, 0);
  }

  Value read(const Node& reader) {
    const Value x = reader.input(0);
    const Shape& shape = reader.output().shape();
    if (reader.op() == Op::Attention) {
      const Value queries = reshape(padded(x), with_leading(x.shape(), {1, x.size(0) * x.size(1)}));
      const Value starts = cast(iota(graph_, x.size(0) + 1) * size_scalar(graph_, x.size(1)), DType::I32);
      return reshape(attend(reader, queries, starts), shape);
    }
    if (reader.op() != Op::Slice) return remake(reader, padded_operands(reader));
    const Shape& starts = reader.attributes().sizes("starts");
    const Integers& steps = reader.attributes().integers("steps");
    const Value rows = slice(rows_, {starts[0], starts[1]}, {steps[0], steps[1]}, {shape[0], shape[1]});
    return slice(tokens_at(x, rows), with_leading(starts, {0, 0}), with_leading(steps, {1, 1}), shape);
  }

  const Encoder& encoder_;
  Graph& graph_;
  std::vector<Node*> nodes_;
  Value kept_;       // [batch, tokens]
  Value rows_;       // [batch, tokens]: where each kept token lies. Other entries are valid indices too.
  Value positions_;  // [count]: where each lay.
  Value starts_;     // [batch + 1]
  Value bias_;
  std::unordered_map<Value, Value> packed_;
  std::unordered_map<Value, Value> replacements_;
};

bool pays(const Encoder& encoder, const Target& target) {
  double operations = 0;
  for (const Node* node : encoder.members) {
    if (!is_projection(*node)) continue;
    operations += 2.0 * static_cast<double>(at_optimum(node->output().count() * node->input(0).size(-1), target, 1));
  }
  return operations >= static_cast<double>(*target.packing_operations);
}

}  // namespace

void pack_tokens(Graph& graph, Target& target) {
  if (!target.packing_operations) return;
  std::unordered_set<Value> tried;
  const auto is_untried = [&](const Node* node) { return masks_keys(*node) && tried.insert(node->input(3)).second; };
  for (;;) {
    const std::vector<Node*> nodes = graph.nodes();
    const auto attention = std::ranges::find_if(nodes, is_untried);
    if (attention == nodes.end()) break;
    const std::optional<Encoder> encoder = find_encoder(**attention, target);
    if (!encoder || !pays(*encoder, target)) continue;
    Packer packer(*encoder);
    target.optimum[*packer.count().symbol_name()] = {0, at_optimum(encoder->batch * encoder->tokens, target, 1)};
    packer.run();
  }
  dump_after("pack", graph);
}

}  // namespace kiln
