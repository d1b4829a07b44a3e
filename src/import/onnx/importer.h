#pragma once

#include <memory>
#include <string>

#include "import/inputs.h"

namespace kiln {

/// Reads an ONNX file. Weights may alias a mapping of it, and of its external data, which they keep alive.
/// A bad or unsupported model gets one Failure that names the file and lists every blocker.
std::unique_ptr<Graph> import_onnx(const std::string& path, const InputHints& hints = {});

}  // namespace kiln
