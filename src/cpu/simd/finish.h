#pragma once

#include <limits>

namespace kiln::cpu {

/// A kernel stores clamp(sum + bias[column] + residual[row, column], low, high). Either pointer may be null. The
/// residual is laid out as the result is, and may be the result.
struct Finish {
  const float* bias = nullptr;
  const float* residual = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

}  // namespace kiln::cpu
