#include "compiler/formats.h"

#include "import/onnx/importer.h"

namespace kiln {
namespace {

struct Format {
  bool (*claims)(const std::string& path);
  std::unique_ptr<Graph> (*import)(const std::string& path);
};

/// The first to claim a path reads it.
constexpr Format kFormats[] = {
    {[](const std::string& path) { return path.ends_with(".onnx"); }, import_onnx},
};

}  // namespace

std::unique_ptr<Graph> import_graph(const std::string& path) {
  for (const Format& format : kFormats) {
    if (format.claims(path)) return format.import(path);
  }
  return import_onnx(path);  // Download caches keep files under names that say nothing.
}

}  // namespace kiln
