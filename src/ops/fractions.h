// Exporters compute sizes through floats and comparisons, as in floor(height * 0.5) or where(size == -1, 1, size).
// This reads such small tensors as exact fractions of sizes.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace kiln {

struct Fraction {
  Size numerator;
  Size denominator = 1;  ///< Not negative.
};

using Fractions = std::vector<Fraction>;

/// The elements of a small value that depends on sizes and constants alone. A bool is 0 or 1. A float constant stands
/// for the simplest fraction that rounds to it, so 0.7 is 7/10.
std::optional<Fractions> known_fractions(Value x);

}  // namespace kiln
