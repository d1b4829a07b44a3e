#pragma once

#include <tensorkiln/segmenter.h>

#include "import/segmenter.h"

namespace kiln {

SegmenterOptions to_segmenter_options(const kiln_segment_options& given);

}  // namespace kiln
