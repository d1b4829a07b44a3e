#pragma once

#include <memory>
#include <string>

#include "compiler/options.h"
#include "import/tensorflow/importer.h"

namespace kiln {

InputRanks ranks_in(const std::vector<Profile>& profiles);

/// Reads a model with the importer that its path calls for. The profiles give the ranks that it does not declare.
std::unique_ptr<Graph> import_graph(const std::string& path, const EngineOptions& options = {});

}  // namespace kiln
