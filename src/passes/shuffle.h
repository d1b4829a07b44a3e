#pragma once

#include "passes/axes.h"

namespace kiln {

/// reshape(transpose(x)), seen as the factors of x that make up each axis of the result.
class Shuffle {
 public:
  /// Nothing if the reshape cuts across the transposed axes, as from [6, 4] to [4, 6].
  static std::optional<Shuffle> of(const Shape& source, const Integers& permutation, const Shape& result);

  /// The result's axes, in the order in which x holds their leading factors. Axes of size 1 follow their neighbours.
  Integers natural_order() const;
  /// Whether arrange(x, order) is a reshape.
  bool is_free(const Integers& order) const;
  /// The result with its axes in this order, built with one transposition at most.
  Value arrange(Value x, const Integers& order) const;

 private:
  Shape factors_;                ///< In the order of x.
  std::vector<Integers> parts_;  ///< For each axis of the result, positions in factors_.
  Shape result_;
};

}  // namespace kiln
