#pragma once

#include <vector>

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// Folds layer and RMS normalisation into the projections before and after it, if the target can.
void fold_norms_into_products(Graph& graph, const Target& target);

/// Whether the folding made this Reduce for the epilogue of the product before it. See ir/region.h.
bool is_run_sum(const Node& node);
/// The Reduces that the folding made for the epilogue of this MatMul.
std::vector<const Node*> row_totals_of(const Node& node);

}  // namespace kiln
