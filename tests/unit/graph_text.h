#pragma once

#include "ir/text.h"

namespace kiln {

/// Parses a graph whose composites have no bodies. Weights are filled from their names: floats lie in [-1, 1), and
/// other types are 0 or 1.
std::unique_ptr<Graph> parse_test_graph(std::string_view text);

}  // namespace kiln
