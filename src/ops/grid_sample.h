#pragma once

#include "ops/resize.h"

namespace kiln {

/// What lies beyond the edge of an image.
enum class Outside { Zeros, Edge, Reflection };

/// Samples x [batch, spatial..., channels] at the points of grid [batch, points..., axes], which gives [batch,
/// points..., channels]. A point's coordinates run from the last spatial axis to the first, and from -1 to 1 over the
/// image: to its corner cells' centres with `align_corners`, else to their outer edges.
Value grid_sample(Value x, Value grid, Interpolation interpolation, Outside outside, bool align_corners);
/// The same with zeros outside, and for each spatial axis in order a coordinate [batch, points..., 1] that counts
/// cells.
Value sample_linearly(Value x, const Values& coordinates);
/// The grid that `matrices` [batch, axes, axes + 1] make of the cells of an image of these sizes.
Value affine_grid(Value matrices, const Shape& spatial, bool align_corners);

}  // namespace kiln
