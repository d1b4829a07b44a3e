// Normalisations of [batch, channels, spatial...], and norms of vectors.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// x * scale + bias, with one entry of each for a channel.
Value scale_channels(Value x, Value scale, Value bias);
/// With stored statistics, and the channels on any axis.
Value batch_norm(Value x, Value scale, Value bias, Value mean, Value variance, double epsilon, int64_t axis = 1);
/// These three use the statistics of `x` itself, and leave the scale and bias to `scale_channels`.
Value batch_norm(Value x, double epsilon);
Value instance_norm(Value x, double epsilon);
Value group_norm(Value x, int64_t groups, double epsilon);
/// x / (bias + alpha * the mean square of `size` neighbouring channels) ^ beta
Value local_response_norm(Value x, int64_t size, double alpha, double beta, double bias);
/// The mean, or zero if not `centred`, and the reciprocal of the deviation: what normalize() works with.
Values layer_statistics(Value x, const Integers& axes, double epsilon, bool centred);

/// sum(|x| ^ order) ^ (1 / order), for any way to sum.
Value vector_norm(Value x, int64_t order, const std::function<Value(Value)>& sum);
Value log_sum_exp(Value x, const Integers& axes);

}  // namespace kiln
