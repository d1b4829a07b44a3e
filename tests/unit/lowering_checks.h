#pragma once

#include <string>

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// A target that generates its kernels, as a GPU's does.
Target generating_target(DType storage);
/// A target whose regions read views alone, as the CPU's do.
Target viewing_target(DType storage);

/// Throws unless the graph keeps the contract of ir/region.h at these sizes.
void check_lowered(const Graph& lowered, const Target& target, const Bindings& sizes);

/// Lowers a copy of the graph and checks it. Returns the largest error among its outputs on seeded inputs, as an L2
/// norm relative to what the interpreter gives for the graph itself.
double lowering_error(const Graph& graph, const Target& target, const Bindings& sizes);

/// One line for each step of the lowered graph: "(f16 f32) matmul add -> (f16)".
std::string lowered_steps(const Graph& graph, const Target& target);

}  // namespace kiln
