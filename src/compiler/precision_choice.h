#pragma once

#include "compiler/variant.h"

namespace kiln {

/// Completes the file's precision plan from the options. It calibrates for int8 and fp8, and searches for auto.
EngineFile settle_precision(EngineFile file, const Facilities& facilities);

}  // namespace kiln
