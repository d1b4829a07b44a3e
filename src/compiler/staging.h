#pragma once

#include "runtime/backend.h"

namespace kiln {

/// Sizes to tune a stage for: the engine's own where it has them, and guesses for those that only a run can find. A
/// branch may not suit the engine's sizes at all, and then they move too.
Bindings guess_optimum(const Graph& stage, const Bindings& given);

/// Lowers and compiles each stage of a canonical graph that has control nodes. The graph outlives the program.
std::unique_ptr<Program> compile_staged(const Graph& graph, Backend& backend, const Target& target,
                                        const CompileSettings& settings);

/// The lowered graphs of a program's stages, for people to read.
std::string stages_text(const Program& program);

}  // namespace kiln
