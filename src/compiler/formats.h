#pragma once

#include <memory>
#include <string>

#include "compiler/options.h"
#include "ir/graph.h"

namespace kiln {

/// Reads a model with the importer that its path calls for. The profiles give the ranks that it does not declare.
std::unique_ptr<Graph> import_graph(const std::string& path, const EngineOptions& options = {});

}  // namespace kiln
