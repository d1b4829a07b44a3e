#pragma once

#include "ops/composites.h"

namespace kiln {

/// A score this low has no weight beside any real one.
inline constexpr double kMaskingScore = -1e9;

/// An Attention node taken apart, to be changed and built again.
struct AttentionCall {
  Value query, key, value;
  Value bias;  ///< May be null.
  AttentionOptions options;

  static AttentionCall of(const Node& node);
  Value build() const { return attention(query, key, value, bias, options); }
};

/// The positive number by which a node multiplies its first operand, if that is all it does.
std::optional<double> scale_of(const Node& node);

}  // namespace kiln
