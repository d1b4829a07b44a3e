#pragma once

#include <map>
#include <memory>
#include <string>

#include "import/inputs.h"

namespace kiln {

/// The ranks of inputs by name, for those whose model does not declare one.
using InputRanks = std::map<std::string, size_t, std::less<>>;

/// Which part of a SavedModel to read. Empty members choose what is served by default.
struct SignatureChoice {
  std::string signature;
  std::vector<std::string> tags;
};

/// Whether the path names a SavedModel, a frozen GraphDef, or a file that Keras or TensorFlow wrote in another format.
bool is_tensorflow_model(const std::string& path);

/// Reads one signature of a SavedModel, or a frozen GraphDef. Weights may alias mappings of the files, which they
/// keep alive. A bad or unsupported model gets one Failure that names it and lists every blocker.
std::unique_ptr<Graph> import_tensorflow(const std::string& path, const InputHints& hints,
                                         const SignatureChoice& choice = {});

}  // namespace kiln
