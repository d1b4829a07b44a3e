#include "compiler/formats.h"

#include <sstream>

#include "import/onnx/importer.h"
#include "import/paddle/importer.h"

namespace kiln {
namespace {

struct Format {
  bool (*claims)(const std::string& path);
  std::unique_ptr<Graph> (*import)(const std::string& path);
};

/// The first to claim a path reads it.
constexpr Format kFormats[] = {
    {[](const std::string& path) { return path.ends_with(".onnx"); }, import_onnx},
    {is_paddle_model, import_paddle},
};

SignatureChoice choice_in(const EngineOptions& options) {
  SignatureChoice choice{options.signature};
  std::istringstream tags(options.tags);
  for (std::string tag; std::getline(tags >> std::ws, tag, ',');) choice.tags.push_back(tag);
  return choice;
}

}  // namespace

InputRanks ranks_in(const std::vector<Profile>& profiles) {
  InputRanks ranks;
  for (const Profile& profile : profiles) {
    for (const auto& [name, range] : profile) ranks.emplace(name, range.optimum.size());
  }
  return ranks;
}

std::unique_ptr<Graph> import_graph(const std::string& path, const EngineOptions& options) {
  for (const Format& format : kFormats) {
    if (format.claims(path)) return format.import(path);
  }
  if (is_tensorflow_model(path)) return import_tensorflow(path, ranks_in(options.profiles), choice_in(options));
  return import_onnx(path);  // Download caches keep files under names that say nothing.
}

}  // namespace kiln
