#include <cmath>

#include "import/onnx/operators.h"
#include "ops/composites.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

Value swap_heads_and_tokens(Value x) { return transpose(x, {0, 2, 1, 3}); }

/// [batch, tokens, heads, depth], from [batch, heads, tokens, depth] or [batch, tokens, heads * depth].
Value tokens_first(Call& call, size_t index, std::string_view heads_attribute) {
  const Value x = call.input(index);
  const int64_t heads = call.integer(heads_attribute, 0);
  if (x.rank() == 4) return swap_heads_and_tokens(x);
  if (x.rank() != 3 || heads < 1) fail("{} needs rank 4, or rank 3 and {}", x.type(), heads_attribute);
  return split_axis(x, 2, {heads, floor_divide(x.size(2), heads)});
}

Value laid_out_like(Value input, Value x) { return input.rank() == 4 ? swap_heads_and_tokens(x) : merge_axes(x, 2, 4); }

/// What is added to scores of the shape [batch, heads, queries, keys]. Null while there is nothing.
class Bias {
 public:
  Bias(Graph& graph, Type scores) : graph_(graph), scores_(std::move(scores)) {}

  Value value() const { return value_ ? fitted_to(value_, scores_.shape) : value_; }

  void allow_only(Value allowed) {
    value_ = select(allowed, value_ ? value_ : scalar(graph_, 0, scores_.dtype), -INFINITY);
  }

  /// Comes first. A mask that is short of keys hides the rest.
  void set_mask(Value mask, bool may_be_short) {
    mask = with_rank(mask, 4);
    if (mask.dtype() == DType::Bool) {
      allow_only(mask);
    } else {
      value_ = cast(mask, scores_.dtype);
    }
    if (!may_be_short || mask.size(-1) == 1) return;
    graph_.require(mask.size(-1), Requirement::Relation::AtMost, scores_.shape[3], "the mask has {} keys for {}");
    value_ = pad(value_, Shape(4, 0), {0, 0, 0, scores_.shape[3] - mask.size(-1)}, -INFINITY);
  }

 private:
  Graph& graph_;
  Type scores_;
  Value value_;
};

Values import_attention(Call& call) {
  enum Input { Query, Key, Contents, Mask, PastKey, PastContents, ValidKeys };
  call.ignore({"softmax_precision", "qk_matmul_output_mode"});
  if (call.real("softcap", 0) != 0) fail("softcap is not supported");
  Graph& graph = call.graph();
  const Value query = tokens_first(call, Query, "q_num_heads");
  Value key = tokens_first(call, Key, "kv_num_heads");
  Value value = tokens_first(call, Contents, "kv_num_heads");
  Value offset = size_scalar(graph, 0);  // Of the first query among the keys.
  if (call.has_input(PastKey) || call.has_input(PastContents)) {
    const Value past = swap_heads_and_tokens(call.input(PastKey));
    offset = size_scalar(graph, past.size(1));
    key = concat({past, key}, 1);
    value = concat({swap_heads_and_tokens(call.input(PastContents)), value}, 1);
  }

  Bias bias(graph, {query.dtype(), {query.size(0), query.size(2), query.size(1), key.size(1)}});
  if (call.has_input(Mask)) bias.set_mask(call.input(Mask), call.opset() >= 24);
  const Value keys = iota(graph, key.size(1));
  if (call.has_input(ValidKeys)) {
    const Value valid = along_axis(call.input(ValidKeys), 0, 4);
    bias.allow_only(less(keys, valid));
    offset = valid - size_scalar(graph, query.size(1));
  }
  const Value ahead = keys - (along_axis(iota(graph, query.size(1)), 2, 4) + offset);
  const bool is_causal = call.flag("is_causal");
  const bool is_plainly_causal = is_causal && known_scalar(offset) == 0;
  if (is_causal && !is_plainly_causal) bias.allow_only(less_equal(ahead, 0));
  if (const int64_t left = call.integer("left_window_size", -1); left >= 0) bias.allow_only(less_equal(-left, ahead));
  if (const int64_t right = call.integer("right_window_size", -1); right >= 0)
    bias.allow_only(less_equal(ahead, right));

  const double scale = call.has("scale") ? call.real("scale") : 1 / std::sqrt(query.size(3).constant());
  const Value result = attention(query, key, value, bias.value(), {scale, is_plainly_causal, bool{bias.value()}});
  return {laid_out_like(call.input(Query), result), swap_heads_and_tokens(key), swap_heads_and_tokens(value)};
}

Value import_rotary_embedding(Call& call) {
  const Value x = tokens_first(call, 0, "num_heads");
  const int64_t limit = call.integer("rotary_embedding_dim", 0);
  const Size width = limit == 0 ? x.size(3) : limit;
  const Size half = floor_divide(width, 2);
  const Values parts = split(x, 3, {width, x.size(3) - width});
  // The two members of each pair lie along an axis of their own.
  const bool interleaved = call.flag("interleaved");
  const int64_t pair_axis = interleaved ? 4 : 3;
  const Values pair = split(split_axis(parts[0], 3, interleaved ? Shape{half, 2} : Shape{2, half}), pair_axis, {1, 1});
  const auto table = [&](size_t index) {
    const Value rows = call.has_input(3) ? gather(call.input(index), call.input(3), 0) : call.input(index);
    return fitted_to(unsqueeze(rows, {2, pair_axis}), pair[0].shape());
  };
  const Value cosine = table(1);
  const Value sine = table(2);
  const Value turned = concat({pair[0] * cosine - pair[1] * sine, pair[0] * sine + pair[1] * cosine}, pair_axis);
  return laid_out_like(call.input(0), concat({merge_axes(turned, 3, 5), parts[1]}, 3));
}

constexpr Operator kOperators[] = {
    {"Attention", import_attention},
    {"RotaryEmbedding", import_rotary_embedding},
};

}  // namespace

Operators attention_operators() { return kOperators; }

}  // namespace kiln::onnx
