// Ops that put elements in order. Ties keep their order, the two zeros tie, and NaN is the greatest.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// The positions along the axis, as i64, of the first `count` elements in sorted order.
Value sorted_positions(Value x, int64_t axis, const Size& count, bool descending);
/// The `count` largest or smallest elements along the axis, in order, and then their positions.
Values top_k(Value x, int64_t axis, const Size& count, bool largest);

struct Unique {
  Value values;
  Value first;    ///< Where each of them first occurs.
  Value inverse;  ///< For each slice, which of them it is.
  Value counts;
};

/// The distinct slices along the axis: in lexicographic order if `sorted`, else as they first occur.
Unique unique(Value x, int64_t axis, bool sorted);

}  // namespace kiln
