#pragma once

#include "ir/graph.h"

namespace kiln {

/// The floating-point operations in a product, convolution, recurrence or attention, counting a multiply-add as two.
/// Zero for any other node.
Size operations_of(const Node& node);

}  // namespace kiln
