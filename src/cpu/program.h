#pragma once

#include "cpu/builder.h"
#include "runtime/backend.h"

namespace kiln::cpu {

std::unique_ptr<Program> make_program(const Graph& lowered, Settings settings);

}  // namespace kiln::cpu
