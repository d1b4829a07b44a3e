#pragma once

#include <filesystem>

#include "base/file.h"

namespace kiln {

/// Opens a file that belongs to a model. With links resolved, it must lie in the model's folder or in the folder that
/// the model's own file resolves to, since a download cache links both into one folder of blobs. `subject` names it in
/// messages.
MappedFile open_companion(const std::filesystem::path& model, const std::filesystem::path& location,
                          std::string_view subject);

}  // namespace kiln
