// The guard of fp16: each step that narrows a value to f16 reports if it does not fit.
#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// Whether the step narrows this output to f16, and nothing in the region bounds it.
bool may_overflow(const Region& region, int output);

/// Looks for infinities in the step's first output, after a library has written it. Its extra parameter is their count.
Kernel overflow_scan(const Problem& problem);
Geometry overflow_scan_geometry(int64_t count);

}  // namespace kiln::cuda
