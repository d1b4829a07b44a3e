#include "ops/transformer.h"

#include <cmath>

#include "base/error.h"
#include "ops/composites.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// The scale as a number, after any part of it that is dynamic has been multiplied into the query.
double settle_scale(Value& query, std::optional<double> given) {
  if (given) return *given;
  if (query.size(3).is_constant()) return 1 / std::sqrt(query.size(3).constant());
  query = query / sqrt(size_scalar(query.graph(), query.size(3), query.dtype()));
  return 1;
}

}  // namespace

Value split_heads(Value x, int64_t heads) {
  if (x.rank() != 3 || heads < 1) fail("{} cannot be split into {} heads", x.type(), heads);
  return split_axis(x, 2, {heads, floor_divide(x.size(2), heads)});
}

Value rotate_pairs(Value x, Value cosines, Value sines, const Size& width, bool interleaved) {
  const Size half = floor_divide(width, 2);
  const Values parts = split(x, 3, {width, x.size(3) - width});
  // The two members of each pair lie along an axis of their own.
  const int64_t pair_axis = interleaved ? 4 : 3;
  const Values pair = split(split_axis(parts[0], 3, interleaved ? Shape{half, 2} : Shape{2, half}), pair_axis, {1, 1});
  const Value cosine = fitted_to(unsqueeze(cosines, {2, pair_axis}), pair[0].shape());
  const Value sine = fitted_to(unsqueeze(sines, {2, pair_axis}), pair[0].shape());
  const Value turned = concat({pair[0] * cosine - pair[1] * sine, pair[0] * sine + pair[1] * cosine}, pair_axis);
  return concat({merge_axes(turned, 3, 5), parts[1]}, 3);
}

void Attending::add_bias(Value bias) {
  bias = fitted_to(cast(bias, query_.dtype()), score_shape());
  bias_ = bias_ ? bias_ + bias : bias;
}

void Attending::allow_only(Value allowed) {
  bias_ =
      select(fitted_to(allowed, score_shape()), bias_ ? bias_ : scalar(query_.graph(), 0, query_.dtype()), -INFINITY);
}

Value Attending::key_positions() const { return iota(key_.graph(), key_.size(1)); }

Value Attending::distances(Value offset) const {
  return key_positions() - (along_axis(iota(query_.graph(), query_.size(1)), 2, 4) + offset);
}

void Attending::make_causal(Value offset) {
  is_causal_ = known_scalar(offset) == 0;
  if (!is_causal_) allow_only(less_equal(distances(offset), 0));
}

Value Attending::heads_first(Value x) const {
  return repeat_elements(swap_heads_and_tokens(x), {1, floor_divide(query_.size(2), x.size(2)), 1, 1});
}

Value Attending::result() const {
  if (cap_ != 0) return swap_heads_and_tokens(matmul(stages().back(), heads_first(value_)));
  Value query = query_;
  const double scale = settle_scale(query, scale_);
  return attention(query, key_, value_, bias_, {scale, is_causal_, bool{bias_}});
}

std::array<Value, 4> Attending::stages() const {
  Value query = query_;
  const double scale = settle_scale(query, scale_);
  const Value scaled = matmul(swap_heads_and_tokens(query), transpose(heads_first(key_), {0, 1, 3, 2})) * scale;
  const Value capped = cap_ == 0 ? scaled : tanh(scaled / cap_) * cap_;
  Value biased = bias_ ? capped + bias_ : capped;
  if (is_causal_) biased = select(less_equal(distances(size_scalar(query.graph(), 0)), 0), biased, -INFINITY);
  const Value is_hidden = equal(reduce(Op::Maximum, biased, {3}), -INFINITY);
  return {scaled, capped, biased, bias_ ? select(is_hidden, 0, softmax(biased, 3)) : softmax(biased, 3)};
}

}  // namespace kiln
