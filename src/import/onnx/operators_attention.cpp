#include <algorithm>
#include <cmath>

#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/control.h"
#include "ops/shapes.h"
#include "ops/transformer.h"
#include "ops/windows.h"

namespace kiln::onnx {
namespace {

/// [batch, tokens, heads, depth], from [batch, heads, tokens, depth] or [batch, tokens, heads * depth].
Value tokens_first(Call& call, size_t index, std::string_view heads_attribute) {
  const Value x = call.input(index);
  const int64_t heads = call.integer(heads_attribute, 0);
  if (x.rank() == 4) return swap_heads_and_tokens(x);
  if (x.rank() != 3 || heads < 1) fail("{} needs rank 4, or rank 3 and {}", x.type(), heads_attribute);
  return split_heads(x, heads);
}

Value laid_out_like(Value input, Value x) { return input.rank() == 4 ? swap_heads_and_tokens(x) : merge_axes(x, 2, 4); }

/// Since opset 24, a mask that is short of keys hides the rest.
void apply_mask(Attending& attending, Value mask, const Size& keys, bool may_be_short) {
  mask = with_rank(mask, 4);
  const bool is_bool = mask.dtype() == DType::Bool;
  if (may_be_short && mask.size(-1) != 1) {
    mask.graph().require(mask.size(-1), Requirement::Relation::AtMost, keys, "the mask has {} keys for {}");
    mask = pad(mask, Shape(4, 0), {0, 0, 0, keys - mask.size(-1)}, is_bool ? 0 : -INFINITY);
  }
  is_bool ? attending.allow_only(mask) : attending.add_bias(mask);
}

Values import_attention(Call& call) {
  enum Input { Query, Key, Contents, Mask, PastKey, PastContents, ValidKeys };
  call.ignore({"softmax_precision"});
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

  Attending attending(query, key, value);
  if (call.has("scale")) attending.set_scale(call.real("scale"));
  attending.set_cap(call.real("softcap", 0));
  if (call.has_input(Mask)) apply_mask(attending, call.input(Mask), key.size(1), call.opset() >= 24);
  if (call.has_input(ValidKeys)) {
    const Value valid = along_axis(call.input(ValidKeys), 0, 4);
    attending.allow_only(less(attending.key_positions(), valid));
    offset = valid - size_scalar(graph, query.size(1));
  }
  if (call.flag("is_causal")) attending.make_causal(offset);
  const int64_t left = call.integer("left_window_size", -1), right = call.integer("right_window_size", -1);
  if (left >= 0) attending.allow_only(less_equal(-left, attending.distances(offset)));
  if (right >= 0) attending.allow_only(less_equal(attending.distances(offset), right));

  Values results{laid_out_like(call.input(Query), attending.result()), swap_heads_and_tokens(key),
                 swap_heads_and_tokens(value)};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail("qk_matmul_output_mode must be from 0 to 3, not {}", stage);
  if (call.outputs().size() > 3) results.push_back(attending.stages()[stage]);
  return results;
}

Value import_rotary_embedding(Call& call) {
  const Value x = tokens_first(call, 0, "num_heads");
  const int64_t width = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t index) {
    return call.has_input(3) ? gather(call.input(index), call.input(3), 0) : call.input(index);
  };
  return laid_out_like(call.input(0),
                       rotate_pairs(x, table(1), table(2), width == 0 ? x.size(3) : width, call.flag("interleaved")));
}

Values import_causal_conv(Call& call) {
  const Value x = call.input(0), filter = call.input(1);
  if (x.rank() != 3 || filter.rank() != 3) fail("the filter {} does not fit {}", filter.type(), x.type());
  const int64_t dilation = call.integer("dilation", 1);
  if (dilation < 1) fail("the dilation must be positive, not {}", dilation);
  const Size kept = (filter.size(2) - 1) * dilation;
  const Value history = call.has_input(3) ? concat({call.input(3), x}, 2) : pad(x, {0, 0, kept}, {0, 0, 0});
  call.graph().require(history.size(2) - x.size(2), Requirement::Relation::Equal, kept,
                       "the state has {} steps, but the filter needs {}");
  Value y = conv(channels_last(history), channels_last(filter), {{1}, {dilation}, {0}, {0}}, filter.size(0).constant());
  if (call.has_input(2)) y = y + one_for_each(call.input(2), y, -1, "bias");
  if (call.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}})) y = y * sigmoid(y);
  return {channels_first(y), slice_axis(history, 2, x.size(2), kept)};
}

// Token by token, over a state of [batch, value heads, depth, width].
Values import_linear_attention(Call& call) {
  enum Input { Query, Key, Contents, Past, Decay, Rate };
  call.ignore({"chunk_size"});
  Graph& graph = call.graph();
  const auto [is_gated, is_delta] = call.choice<std::pair<bool, bool>>(
      "update_rule",
      {{"gated_delta", {true, true}}, {"gated", {true, false}}, {"delta", {false, true}}, {"linear", {false, false}}});
  const int64_t key_heads = call.integer("kv_num_heads"), query_heads = call.integer("q_num_heads");
  const int64_t heads = call.integer("v_num_heads", 0) == 0 ? key_heads : call.integer("v_num_heads");
  if (std::min({key_heads, query_heads, heads}) < 1 || heads % key_heads != 0 || query_heads % key_heads != 0 ||
      (heads != key_heads && query_heads != key_heads)) {
    fail("{} query heads, {} key heads and {} value heads do not fit together", query_heads, key_heads, heads);
  }
  const auto repeated = [&](Value x) { return repeat_elements(x, {1, 1, heads / key_heads, 1}); };
  const Value keys = repeated(split_heads(call.input(Key), key_heads)),
              values = split_heads(call.input(Contents), heads);
  const Value queries =
      split_axis(repeated(split_heads(call.input(Query), query_heads)), 2, {heads, query_heads / key_heads});
  const bool keeps_states = call.outputs().size() > 2 && !call.outputs()[2].empty();
  const Value decays = call.has_input(Decay) || is_gated ? exp(split_heads(call.input(Decay), heads)) : Value();
  const Value rates = call.has_input(Rate) || is_delta ? unsqueeze(call.input(Rate), {3}) : Value();
  const Shape shape{keys.size(0), heads, keys.size(3), values.size(3)};
  const Value first = expand(call.has_input(Past) ? call.input(Past) : scalar(graph, 0, keys.dtype()), shape);

  const auto step = [&, is_gated = is_gated, is_delta = is_delta](Graph& body, Value token, const Values& carried) {
    const auto now = [&](Value x) { return gather(capture(body, x), token, 1); };
    const Value key = unsqueeze(now(keys), {3});
    Value state = is_gated ? carried[0] * unsqueeze(now(decays), {3}) : carried[0];
    Value change = unsqueeze(now(values), {2});
    if (is_delta) change = (change - reduce(Op::Add, state * key, {2})) * unsqueeze(now(rates), {3});
    state = state + key * change;
    Iteration iteration{{}, {state}, {matmul(now(queries), state)}};
    if (keeps_states) iteration.rows.push_back(state);
    return iteration;
  };
  const Values results = loop(graph, size_scalar(graph, keys.size(1)), {}, {first}, step);
  const Value outputs = merge_axes(move_axis(results[1], 0, 1), 2, 5);
  const double scale = call.real("scale", 0);
  return {scale != 0 ? outputs * scale : outputs / sqrt(size_scalar(graph, keys.size(3), keys.dtype())), results[0],
          keeps_states ? move_axis(results[2], 0, 1) : Value()};
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", import_attention},
    {"CausalConvWithState", import_causal_conv},
    {"LinearAttention", import_linear_attention},
    {"RotaryEmbedding", import_rotary_embedding},
};

}  // namespace

Operators attention_operators() { return kAttentionOperators; }

}  // namespace kiln::onnx
