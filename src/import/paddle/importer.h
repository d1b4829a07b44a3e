#pragma once

#include <map>
#include <memory>
#include <string>

#include "import/inputs.h"

namespace kiln {

/// Any number for each input, by name.
using TypicalShapes = std::multimap<std::string, Integers>;

/// Whether the path is a `.pdmodel`, `.json` or `.pdiparams` file, the prefix that they share, or their folder.
bool is_paddle_model(const std::string& path);

/// Reads such a model. Weights may alias a mapping of their file, which they keep alive.
/// A bad or unsupported model gets one Failure that names the file and lists every blocker.
/// Paddle does not hold an input to the sizes that it declares, so an axis is dynamic if a typical shape departs from
/// it.
std::unique_ptr<Graph> import_paddle(const std::string& path, const InputHints& hints, const TypicalShapes& typical);

}  // namespace kiln
