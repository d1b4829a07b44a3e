#include <tensorkiln/paddle.h>

#include "api/handles.h"
#include "api/segmenting.h"
#include "import/paddle/split.h"

kiln_status kiln_split_paddle(const char* path, const char* folder, const kiln_segment_options* options,
                              const char** description) {
  using namespace kiln;
  return guarded([&] {
    thread_local std::string text;
    text = split_paddle(required(path, "path"), required(folder, "folder"),
                        to_segmenter_options(*required(options, "options")));
    *required(description, "description") = text.c_str();
  });
}
