#pragma once

#include <string>

#include "import/segmenter.h"

namespace kiln {

/// Cuts a Paddle model into models that run in turn: some as engines, and the others in Paddle. A denied op is a type
/// or the name of a result. Writes them into `folder`, and gives the JSON that tensorkiln/paddle.h describes.
std::string split_paddle(const std::string& path, const std::string& folder, SegmenterOptions options);

}  // namespace kiln
