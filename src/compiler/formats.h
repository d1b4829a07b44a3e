#pragma once

#include <memory>
#include <string>

#include "ir/graph.h"

namespace kiln {

/// Reads a model with the importer that its path calls for.
std::unique_ptr<Graph> import_graph(const std::string& path);

}  // namespace kiln
