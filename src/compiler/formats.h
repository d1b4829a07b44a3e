#pragma once

#include <memory>
#include <string>

#include "compiler/options.h"
#include "import/tensorflow/importer.h"

namespace kiln {

InputRanks ranks_in(const std::vector<Profile>& profiles);

/// Reads a model with the importer that its path calls for. Throws Undecided if the assumptions are too few.
std::unique_ptr<Graph> import_graph(const std::string& path, const EngineOptions& options = {},
                                    const Assumptions& assumptions = {});

}  // namespace kiln
