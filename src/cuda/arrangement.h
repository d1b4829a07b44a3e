#pragma once

#include "cuda/kernel.h"
#include "runtime/schedule.h"

namespace kiln::cuda {

/// The schedule of a lowered graph, with its steps in waves and their sequels named. It is right at all sizes.
Schedule arrange(const Graph& lowered, const Architecture& architecture, const Bindings& optimum);

}  // namespace kiln::cuda
