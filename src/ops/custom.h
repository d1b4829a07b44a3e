#pragma once

#include "ops/builder.h"

namespace kiln {

/// Adds an operator that has been registered (ir/custom.h). Each of its own attributes is a tensor or a text.
Values custom(Graph& graph, const std::string& name, const Values& inputs, size_t output_count, const Attributes& own);

}  // namespace kiln
