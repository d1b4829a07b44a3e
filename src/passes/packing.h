#pragma once

#include "ir/target.h"

namespace kiln {

/// Runs each encoder on those tokens alone that an output can observe, where the target gains by it. The counts of
/// tokens that it introduces are added to the target's optimum.
void pack_tokens(Graph& graph, Target& target);

}  // namespace kiln
