// The order in which the Hopper product kernel wants its weights.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/hopper_config.h"

namespace kiln::hopper {

/// Weights lie as [slice][column][depth], padded with zeros and swizzled, so that a plain copy brings a tile's slice
/// into the form that wgmma reads. The layout says little about the tiles, so that most configurations share one.
struct WeightLayout {
  int slices, columns, slice_depth, run;

  explicit WeightLayout(const Config& config);
  size_t elements() const { return size_t(slices) * columns * slice_depth; }
};

/// 16-bit weights as a matrix whose depth runs over the taps and, within each, the channels.
struct Weights {
  const uint16_t* data;
  int64_t depth_stride, column_stride;
};

void pack_weights(const Product& product, const Weights& weights, const WeightLayout& layout, uint16_t* packed);

}  // namespace kiln::hopper
