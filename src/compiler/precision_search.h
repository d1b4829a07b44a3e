#pragma once

#include "compiler/variant.h"

namespace kiln {

/// The file with the fastest plan whose error on the options' samples is within their tolerance, and a report.
EngineFile search_precision(const EngineFile& file, const Facilities& facilities);

}  // namespace kiln
