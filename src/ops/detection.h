// Ops on boxes. A box is two corners, (top, left, bottom, right) unless it says otherwise.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// Which boxes are kept, as bool [groups, count]. Within a group, `boxes` [groups, count, 4] come best first. One is
/// kept if it is among the `candidates` [groups, count], if fewer than `limit` are kept before it, and if its
/// intersection over union with each of those is at most `threshold`. The last two are scalars.
Value suppress(Value boxes, Value candidates, Value threshold, Value limit);

/// Suppression within each class, of `boxes` [batch, count, 4] by `scores` [batch, classes, count]. A box is any two
/// opposite corners. Unless `least_score` is null, a score must exceed it. Gives i64 [kept, 3]: the batch, class and
/// number of each box, in that order of batch and class and then best first.
Value non_max_suppression(Value boxes, Value scores, Value limit, Value threshold, Value least_score);

struct RoiOptions {
  Integers bins;        ///< Down and across.
  double scale = 1;     ///< From the boxes' units to cells.
  int64_t samples = 0;  ///< Along each side of a bin. 0 takes about one for each cell.
  bool half_pixel =
      true;              ///< Cells' centres lie at halves. Otherwise at whole numbers, and a box spans a cell at least.
  Op combine = Op::Add;  ///< Add gives the mean of the bilinear samples, and Maximum the greatest of their terms.
};

/// Cuts `boxes` [count, 4] of (left, top, right, bottom) out of x [batch, height, width, channels], each from the image
/// that `images` [count] names. Gives [count, bins down, bins across, channels].
Value roi_align(Value x, Value boxes, Value images, const RoiOptions& options);
/// The same with corners rounded to cells, and the greatest of the cells that each bin touches, or 0 if there are none.
Value roi_max_pool(Value x, Value boxes, Value images, const Integers& bins, double scale);

}  // namespace kiln
