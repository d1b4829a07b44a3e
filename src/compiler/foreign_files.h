#pragma once

#include <string>

namespace kiln {

/// Fails, naming the next step, if the path is of a kind that people take for a model or an engine but we do not read.
void refuse_foreign_file(const std::string& path);

}  // namespace kiln
