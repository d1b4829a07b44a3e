#pragma once

#include <span>

#include "ir/graph.h"

namespace kiln {

/// Binds each symbol of the inputs that `sizes` leaves open to a typical value, moved as little as the requirements
/// allow. The search is local, so the caller checks the result.
void guess_sizes(std::span<const Type> inputs, std::span<const Requirement> requirements, Bindings& sizes);
/// That search alone. It may move the symbols of `open`, within the ranges given there.
void repair_sizes(const Bindings& open, std::span<const Requirement> requirements, Bindings& sizes);

}  // namespace kiln
