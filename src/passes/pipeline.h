#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// Brings an imported graph into the form that engine files store. It depends on no device, computes nothing from the
/// weights, and changes results by no more than reassociating floating-point arithmetic does.
void canonicalize(Graph& graph);

/// Turns a canonical graph into the steps of one back end. See ir/region.h.
void lower(Graph& graph, const Target& target);

}  // namespace kiln
