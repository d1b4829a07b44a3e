#include "ops/norms.h"

#include <cmath>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/shapes.h"

namespace kiln {

Value scale_channels(Value x, Value scale, Value bias) {
  return x * one_for_each(cast(scale, x.dtype()), x, 1, "scale") + one_for_each(cast(bias, x.dtype()), x, 1, "bias");
}

Value batch_norm(Value x, Value scale, Value bias, Value mean, Value variance, double epsilon, int64_t axis) {
  const auto channels = [&](Value vector, std::string_view role) {
    return one_for_each(cast(vector, x.dtype()), x, axis, role);
  };
  const Value factor = channels(scale, "scale") / sqrt(channels(variance, "variance") + epsilon);
  return x * factor + (channels(bias, "bias") - channels(mean, "mean") * factor);
}

Value batch_norm(Value x, double epsilon) {
  Integers axes = axes_between(0, x.rank());
  std::erase(axes, 1);
  return normalize(x, std::move(axes), epsilon, true);
}

Value instance_norm(Value x, double epsilon) {
  if (x.rank() < 3) fail("{} has no spatial axes", x.type());
  return normalize(x, axes_between(2, x.rank()), epsilon, true);
}

Value group_norm(Value x, int64_t groups, double epsilon) {
  if (groups < 1 || x.rank() < 2) fail("{} cannot be cut into {} groups", x.type(), groups);
  return reshape(instance_norm(split_axis(x, 1, {groups, floor_divide(x.size(1), groups)}), epsilon), x.shape());
}

Value local_response_norm(Value x, int64_t size, double alpha, double beta, double bias) {
  if (size < 1) fail("the size must be positive, not {}", size);
  // The channels stand as the one spatial axis of a pool.
  const Value squares = merge_axes(x * x, 2, x.rank());
  const Value sums = reshape(pool(Op::Add, squares, {size}, {{1}, {1}, {(size - 1) / 2}, {size / 2}}), x.shape());
  return x * binary(Op::Power, sums * (alpha / static_cast<double>(size)) + bias, -beta);
}

Values layer_statistics(Value x, const Integers& axes, double epsilon, bool centred) {
  const Value centre = centred ? mean(x, axes) : expand(scalar(x.graph(), 0, x.dtype()), mean(x, axes).shape());
  return {centre, 1 / sqrt(mean((x - centre) * (x - centre), axes) + epsilon)};
}

Value vector_norm(Value x, int64_t order, const std::function<Value(Value)>& sum) {
  if (order < 1) fail("the order of a norm must be positive, not {}", order);
  if (order == 1) return sum(absolute(x));
  if (!is_float(x.dtype())) return cast(vector_norm(cast(x, DType::F64), order, sum), x.dtype());
  if (order == 2) return sqrt(sum(x * x));
  return binary(Op::Power, sum(binary(Op::Power, absolute(x), order)), 1 / static_cast<double>(order));
}

Value log_sum_exp(Value x, const Integers& axes) {
  const Value highest = reduce(Op::Maximum, x, axes);
  const Value shift = select(less(absolute(highest), INFINITY), highest, 0);
  return log(reduce(Op::Add, exp(x - shift), axes)) + shift;
}

}  // namespace kiln
