// The order in which the Hopper product kernel wants its weights.
//
// They lie as [slice][column][depth], swizzled, so that a plain copy brings a tile's slice into the form that wgmma
// reads. A tile's worth of zeros follows: it stands in for slices past the last, and bounds what a ragged tile reads
// past its slice. So the layout says little about the tiles, and most configurations share one.
#pragma once

#include <cstdint>
#include <string>

#include "cuda/kernels/hopper_config.h"

namespace kiln::hopper {

/// The same for two configurations of one product just if they can share their weights.
std::string layout_of(const Config& config);
int64_t packed_elements(const Config& config);

/// 16-bit weights as a matrix whose depth runs over the taps and, within each, the channels of a group.
struct Weights {
  const uint16_t* data;
  int64_t depth_stride, column_stride;
};

void pack_weights(const Config& config, const Weights& weights, uint16_t* packed);

}  // namespace kiln::hopper
