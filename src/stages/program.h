#pragma once

#include "stages/block.h"

namespace kiln {

/// The method of the one kind of control node that does its work on the engine's device.
inline constexpr const char* kCustomOnDevice = "custom";

/// A program for a canonical graph that has control nodes. The graph and the back end outlive it. Its steps are those
/// of its stages, with each control node ahead of the steps of its subgraphs.
std::unique_ptr<Program> make_staged_program(const Graph& graph, Backend& backend, const CompileStage& compile);

}  // namespace kiln
