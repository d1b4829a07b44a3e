#pragma once

#include <memory>
#include <string>

#include "import/inputs.h"

namespace kiln {

/// Whether the path is a `.pdmodel`, `.json` or `.pdiparams` file, the prefix that they share, or their folder.
bool is_paddle_model(const std::string& path);

/// Reads such a model. Weights may alias a mapping of their file, which they keep alive.
/// A bad or unsupported model gets one Failure that names the file and lists every blocker.
std::unique_ptr<Graph> import_paddle(const std::string& path, const InputHints& hints);

}  // namespace kiln
