// Some models have no one graph: it depends on an input's rank, or on the value of an input that lists axes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/tensor.h"

namespace kiln {

/// What must be known of an input before a graph can be made. Each includes those before it.
enum class Need { Rank, Shape, Values };

/// What one graph takes an input to be.
struct Assumption {
  Integers shape;  ///< All -1, if only the rank is assumed.
  std::optional<Integers> values;

  Need need() const { return values ? Need::Values : shape.empty() || shape.front() < 0 ? Need::Rank : Need::Shape; }
  bool operator==(const Assumption&) const = default;
};

/// By input name.
using Assumptions = std::map<std::string, Assumption>;

}  // namespace kiln
