#pragma once

#include "ops/builder.h"

namespace kiln {

/// A convolution whose taps are moved by `offsets`, and read linearly between cells with zeros outside. All operands
/// are channels-last, as conv() takes them. The channels of `offsets` are [offset_groups, taps, axes], and those of
/// `mask`, which scales each tap and may be null, are [offset_groups, taps].
Value deformable_conv(Value x, Value filter, Value offsets, Value mask, const Window& window, int64_t groups,
                      int64_t offset_groups);

}  // namespace kiln
