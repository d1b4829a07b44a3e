// Sizes that are computed from the values of tensors. The host reads them back as the engine runs.
#pragma once

#include "ops/builder.h"
#include "ops/fractions.h"

namespace kiln {

/// The elements of a short list of integers or bools. Those that follow from constants and shapes cost nothing. Each of
/// the others becomes a symbol, which may be negative and is clamped to Size::kLargest either way.
Shape read_sizes(Value list);
/// The same, for a value of one element.
Size read_size(Value x);
/// The same for numbers of any type. As in known_fractions(), a float stands for a simple fraction that rounds to it.
Fractions read_fractions(Value list);

/// Whether the size depends on one that is read back.
bool is_read_back(const Size& size);
/// A symbol for the size, or for 0 where it is negative. It keeps a long formula out of the graph.
Size name_size(Graph& graph, const Size& size);

}  // namespace kiln
