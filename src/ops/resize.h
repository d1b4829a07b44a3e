#pragma once

#include "ops/builder.h"
#include "ops/fractions.h"

namespace kiln {

enum class Interpolation { Nearest, Linear, Cubic };

/// Where position x of the result samples the input.
enum class Sampling {
  Asymmetric,          ///< x / scale
  HalfPixel,           ///< (x + 0.5) / scale - 0.5
  HalfPixelOrFirst,    ///< The same, but 0 where the result has one cell.
  HalfPixelCentred,    ///< The same, moved so that the two centres meet when the scaled size is not whole.
  HalfPixelUnshifted,  ///< (x + 0.5) / scale
  AlignCorners,        ///< x * (size - 1) / (new size - 1)
};

enum class Rounding { Floor, Ceil, HalfDown, HalfUp };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::Nearest;
  Sampling sampling = Sampling::HalfPixel;
  Rounding rounding = Rounding::HalfDown;  ///< For Nearest.
  double cubic_coefficient = -0.75;
  bool exclude_outside = false;  ///< Taps beyond the edge get no weight, where they would repeat the edge.
  bool antialias = false;        ///< When shrinking, the kernel is stretched by 1 / scale.
};

/// Resamples each axis to its size in `shape`. Coordinates are exact fractions, so every device rounds them alike.
Value resize(Value x, const Shape& shape, const Fractions& scales, const ResizeOptions& options);

/// Resamples one axis between two scalars, which are 0 at its first cell and 1 at its last. Beyond those lies `fill`.
Value crop_and_resize(Value x, int axis, Value start, Value end, const Size& size, double fill,
                      const ResizeOptions& options);

/// The weight of a tap at this distance from the point sampled. For Linear and Cubic.
Value interpolation_weight(Value distance, Interpolation interpolation, double cubic_coefficient);

}  // namespace kiln
