#pragma once

#include "runtime/engine_file.h"

namespace kiln {

/// Gives the weights storage that no model file backs. A back end packs them anew, and then only saving and refitting
/// read most of them. So those of a large model go to nameless temporary files, whose pages the system can take back.
void keep_copies(std::map<std::string, EngineFile::Weight>& weights);

}  // namespace kiln
