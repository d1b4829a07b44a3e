#pragma once

#include "ops/resize.h"

namespace kiln {

/// What lies beyond the edge of an image.
enum class Outside { Zeros, Edge, Reflection };

/// Samples x [batch, spatial..., channels] at the points of grid [batch, points..., axes], which gives [batch,
/// points..., channels]. A point's coordinates run from the last spatial axis to the first, and from -1 to 1 over the
/// image: to its corner cells' centres with `align_corners`, else to their outer edges.
Value grid_sample(Value x, Value grid, Interpolation interpolation, Outside outside, bool align_corners);

}  // namespace kiln
