// Convolution by Winograd's F(4x4, 3x3) over the last two spatial axes, in a quarter of the multiplications. Each patch
// of the image becomes 36 points; each point is a matrix product over the channels, and over the taps of a third axis.
#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether the node is such a convolution, and faster this way at the optimum sizes.
bool suits_winograd(const Node& node, const Settings& settings);
/// The filter is constant.
void add_winograd(Builder& builder, const Node& node);

}  // namespace kiln::cpu
