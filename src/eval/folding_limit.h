#pragma once

#include "ir/graph.h"

namespace kiln {

/// Fails if computing the constant ones among these nodes would take far more memory or time than the weights among
/// them explain. It computes nothing.
void check_folding(std::span<Node* const> nodes);

}  // namespace kiln
