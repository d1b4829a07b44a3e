// The attention of the domain com.microsoft, as ONNX Runtime's transformer optimiser writes it.
#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"
#include "ops/transformer.h"

namespace kiln::onnx {
namespace {

using Relation = Requirement::Relation;

/// Refuses settings of the ways to run that only ONNX Runtime's own decoding loops use.
void require_defaults(Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (call.flag(name)) fail("{} is not supported", name);
  }
}

/// Zero stands for the default.
void read_scale(Call& call, Attending& attending) {
  if (const double scale = call.real("scale", 0); scale != 0) attending.set_scale(scale);
}

/// True for the keys to attend to. A vector holds the end of each sequence, and then perhaps the start of each.
Value keys_in(Value mask, const Size& batch, Value positions) {
  if (mask.rank() == 2) return less(0, unsqueeze(mask, {1, 2}));
  if (mask.rank() == 3) return less(0, unsqueeze(mask, {1}));
  if (mask.rank() != 1) fail("a mask of {} is not supported", mask.type());
  mask.graph().require(mask.size(0), Relation::AtMost, batch * 2, "the mask has {} entries, and may have {}");
  const Values bounds = split(pad(cast(mask, DType::I64), {0}, {batch * 2 - mask.size(0)}), 0, {batch, batch});
  return both(less(positions, along_axis(bounds[0], 0, 4)), less_equal(along_axis(bounds[1], 0, 4), positions));
}

struct Heads {
  Value query, key, value;
};

/// What Attention and MultiHeadAttention share, once the cache is joined on.
Attending attend(Call& call, const Heads& heads, const Size& past, size_t mask_input, size_t bias_input) {
  Graph& graph = call.graph();
  Attending attending(heads.query, heads.key, heads.value);
  read_scale(call, attending);
  const Value hidden = scalar(graph, call.real("mask_filter_value", -10000), heads.query.dtype());
  if (call.has_input(mask_input)) {
    attending.add_bias(
        select(keys_in(call.input(mask_input), heads.query.size(0), attending.key_positions()), 0, hidden));
  }
  if (call.has_input(bias_input)) attending.add_bias(call.input(bias_input));
  if (call.flag("unidirectional")) attending.make_causal(size_scalar(graph, past));
  return attending;
}

/// Puts the cached keys and values, [batch, heads, tokens, depth], before the new ones. Gives their number.
Size join_cache(Heads& heads, Value keys, Value values) {
  heads.key = concat({swap_heads_and_tokens(keys), heads.key}, 1);
  heads.value = concat({swap_heads_and_tokens(values), heads.value}, 1);
  return keys.size(2);
}

Values import_fused_attention(Call& call) {
  enum Input { Tokens, Weights, Bias, Mask, Past, ScoreBias };
  require_defaults(call, {"do_rotary", "past_present_share_buffer", "rotary_embedding_dim"});
  const Value weights = call.input(Weights);
  if (weights.rank() != 2) fail("the weights must be a matrix, not {}", weights.type());
  const Shape widths = to_shape(call.integers("qkv_hidden_sizes", Integers(3, weights.size(1).constant() / 3)));
  if (widths.size() != 3) fail("qkv_hidden_sizes must be three numbers");
  const auto project = [&](size_t part) {
    Value projected = matmul(call.input(Tokens), split(weights, 1, widths)[part]);
    if (call.has_input(Bias)) projected = projected + split(call.input(Bias), 0, widths)[part];
    return split_heads(projected, call.integer("num_heads"));
  };
  Heads heads{project(0), project(1), project(2)};
  Size past = 0;
  if (call.has_input(Past)) {
    const Values halves = split(call.input(Past), 0, {1, 1});
    past = join_cache(heads, squeeze(halves[0], {0}), squeeze(halves[1], {0}));
  }
  Values results{merge_axes(attend(call, heads, past, Mask, ScoreBias).result(), 2, 4)};
  const auto stacked = [](Value x) { return unsqueeze(swap_heads_and_tokens(x), {0}); };
  if (call.outputs().size() > 1) results.push_back(concat({stacked(heads.key), stacked(heads.value)}, 0));
  return results;
}

Values import_multi_head_attention(Call& call) {
  enum Input { Query, Key, Contents, Bias, Mask, ScoreBias, PastKey, PastContents };
  const int64_t count = call.integer("num_heads");
  // Those that are missing are packed with the one before, as [batch, tokens, heads, parts, depth].
  Values parts;
  for (size_t index = Query; index <= Contents; ++index) {
    if (!call.has_input(index)) continue;
    const Value x = call.input(index);
    if (x.rank() != 5) {
      parts.push_back(x.rank() == 4 ? swap_heads_and_tokens(x) : split_heads(x, count));
      continue;
    }
    for (const Value part : split(x, 3, Shape(3 - index, 1))) parts.push_back(squeeze(part, {3}));
  }
  if (parts.size() != 3) fail("it needs a query, a key and a value");
  if (call.has_input(Bias)) {
    const auto width = [&](size_t part) { return parts[part].size(2) * parts[part].size(3); };
    const Values biases = split(call.input(Bias), 0, {width(0), width(1), width(2)});
    // Keys and values that come with their heads first are a cache, which has had its bias.
    const size_t biased = call.has_input(Key) && call.input(Key).rank() == 4 ? 1 : 3;
    for (size_t part = 0; part < biased; ++part) {
      parts[part] = parts[part] + reshape(biases[part], sizes_between(parts[part], 2, 4));
    }
  }
  Heads heads{parts[0], parts[1], parts[2]};
  const Size past = call.has_input(PastKey) ? join_cache(heads, call.input(PastKey), call.input(PastContents)) : 0;
  return {merge_axes(attend(call, heads, past, Mask, ScoreBias).result(), 2, 4), swap_heads_and_tokens(heads.key),
          swap_heads_and_tokens(heads.value)};
}

/// `positions` [batch, tokens] are rows of the tables.
Value rotate_at(Value x, Value positions, Value cosines, Value sines, const Size& width, bool interleaved) {
  const auto rows = [&](Value table) { return gather(slice_axis(table, 1, 0, floor_divide(width, 2)), positions, 0); };
  return rotate_pairs(x, rows(cosines), rows(sines), width, interleaved);
}

Value import_fused_rotary_embedding(Call& call) {
  require_defaults(call, {"is_packed_batching"});
  if (call.real("scale", 1) != 1) fail("scale is not supported");
  const Value x = call.input(0), cosines = call.input(2);
  if (x.rank() < 3 || cosines.rank() != 2) fail("the table {} does not fit {}", cosines.type(), x.type());
  const int64_t heads = call.integer("num_heads", 0), limit = call.integer("rotary_embedding_dim", 0);
  const Size depth = heads > 0 ? floor_divide(x.size(2), heads) : cosines.size(1) * 2;
  const Value tokens =
      x.rank() == 4 ? swap_heads_and_tokens(x) : split_axis(x, 2, {floor_divide(x.size(2), depth), depth});
  // A lone position is that of the first token.
  Value positions = call.input(1);
  if (positions.rank() < 2) positions = reshape(positions, {1, 1}) + iota(call.graph(), tokens.size(1));
  const Value turned = rotate_at(tokens, positions, cosines, call.input(3), limit > 0 ? limit : tokens.size(3),
                                 call.flag("interleaved"));
  return x.rank() == 4 ? swap_heads_and_tokens(turned) : merge_axes(turned, 2, 4);
}

/// A cache of `length` tokens: those of `past`, which may be null, up to each sequence's start, then the fresh ones.
Value extended_cache(Value past, Value fresh, Value starts, const Size& length) {
  Graph& graph = fresh.graph();
  const Value places = iota(graph, length) - starts;
  const Value is_fresh = both(less_equal(0, places), less(places, size_scalar(graph, fresh.size(1))));
  const Value rows = select(is_fresh, places + positions_along(places, 0) * size_scalar(graph, fresh.size(1)), 0);
  const Value cache = select(unsqueeze(is_fresh, {2, 3}), gather(merge_axes(fresh, 0, 2), rows, 0), 0);
  if (!past) return cache;
  const Value padded = pad(swap_heads_and_tokens(past), Shape(4, 0), {0, length - past.size(2), 0, 0});
  return select(unsqueeze(less(places, 0), {2, 3}), padded, cache);
}

Values import_group_query_attention(Call& call) {
  enum Input { Query, Key, Contents, PastKey, PastContents, LastKeys, Total, Cosines, Sines, Positions, ScoreBias };
  require_defaults(call, {"qk_output"});
  if (call.integer("smooth_softmax", 0) > 0) fail("smooth_softmax is not supported");
  Graph& graph = call.graph();
  const int64_t count = call.integer("num_heads"), shared = call.integer("kv_num_heads");
  Values parts =
      call.has_input(Key)
          ? Values{split_heads(call.input(Query), count), split_heads(call.input(Key), shared),
                   split_heads(call.input(Contents), shared)}
          : split(split_heads(call.input(Query), (Size(shared) * 2 + count).constant()), 2, {count, shared, shared});
  const Size tokens = parts[0].size(1), total = size_input(call, Total, "total length");
  const Value ends = reshape(cast(call.input(LastKeys), DType::I64), {parts[0].size(0), 1}) + 1;
  // A first prompt starts at 0, and is padded at its end.
  const Value starts = maximum(ends - size_scalar(graph, tokens), 0);
  const bool interleaved = call.flag("rotary_interleaved");
  const Value positions = call.has_input(Positions) ? call.input(Positions) : starts + iota(graph, tokens);
  for (size_t part = 0; call.flag("do_rotary") && part < 2; ++part) {
    const Value cosines = call.input(Cosines);
    parts[part] = rotate_at(parts[part], positions, cosines, call.input(Sines), cosines.size(-1) * 2, interleaved);
  }
  const bool has_past = call.has_input(PastKey);
  const Size length = has_past ? max(total, call.input(PastKey).size(-2)) : total;
  const Value key = extended_cache(has_past ? call.input(PastKey) : Value(), parts[1], starts, length);
  const Value value = extended_cache(has_past ? call.input(PastContents) : Value(), parts[2], starts, length);

  Attending attending(parts[0], slice_axis(key, 1, 0, total), slice_axis(value, 1, 0, total));
  read_scale(call, attending);
  attending.set_cap(call.real("softcap", 0));
  if (call.has_input(ScoreBias)) attending.add_bias(call.input(ScoreBias));
  const Value offsets = unsqueeze(starts, {2, 3});
  attending.make_causal(offsets);
  if (const int64_t window = call.integer("local_window_size", -1); window >= 0) {
    attending.allow_only(less(-window, attending.distances(offsets)));
  }
  return {merge_axes(attending.result(), 2, 4), swap_heads_and_tokens(key), swap_heads_and_tokens(value)};
}

// T5's: near distances have a bucket each, and far ones share buckets on a logarithmic scale.
Value import_relative_position_bias(Call& call) {
  Graph& graph = call.graph();
  const Value table = call.input(0);
  const auto positions = [&](size_t index) { return iota(graph, size_input(call, index, "length")); };
  const Value ahead = positions(2) - unsqueeze(positions(1), {1});
  const bool both_ways = call.flag("is_bidirectional");
  const int64_t buckets = table.size(0).constant() / (both_ways ? 2 : 1), exact = buckets / 2;
  const Value distance = both_ways ? absolute(ahead) : maximum(-ahead, 0);
  const Value span = log(scalar(graph, call.integer("max_distance"), DType::F32) / exact);
  const Value far = cast(log(cast(maximum(distance, 1), DType::F32) / exact) / span * (buckets - exact), DType::I64);
  Value bucket = select(less(distance, exact), distance, minimum(far + exact, buckets - 1));
  if (both_ways) bucket = select(less(0, ahead), bucket + buckets, bucket);
  return unsqueeze(gather(transpose(table, {1, 0}), bucket, 1), {0});
}

constexpr Operator kFusedAttentionOperators[] = {
    {"Attention", import_fused_attention},
    {"GroupQueryAttention", import_group_query_attention},
    {"MultiHeadAttention", import_multi_head_attention},
    {"RelativePositionBias", import_relative_position_bias},
    {"RotaryEmbedding", import_fused_rotary_embedding},
};

}  // namespace

Operators fused_attention_operators() { return kFusedAttentionOperators; }

}  // namespace kiln::onnx
