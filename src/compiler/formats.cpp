#include "compiler/formats.h"

#include <filesystem>
#include <sstream>

#include "base/path.h"
#include "compiler/foreign_files.h"
#include "compiler/signature.h"
#include "import/onnx/importer.h"
#include "import/paddle/importer.h"

namespace kiln {
namespace {

TypicalShapes shapes_in(const std::vector<Profile>& profiles) {
  TypicalShapes shapes;
  for (const Profile& profile : profiles) {
    for (const auto& [name, range] : profile) shapes.insert({{name, range.minimum}, {name, range.maximum}});
  }
  return shapes;
}

SignatureChoice choice_in(const EngineOptions& options) {
  SignatureChoice choice{options.signature};
  std::istringstream tags(options.tags);
  for (std::string tag; std::getline(tags >> std::ws, tag, ',');) choice.tags.push_back(tag);
  return choice;
}

InputHints hints_from(const EngineOptions& options, const Assumptions& assumptions) {
  InputHints hints;
  for (const auto& [input, assumption] : assumptions)
    hints[input] = {unnamed_axes(assumption.shape), assumption.values};
  for (const auto& [input, shape] : options.shapes) {
    if (!assumptions.contains(input) || assumptions.at(input).need() == Need::Rank) hints[input] = {shape};
  }
  return hints;
}

std::unique_ptr<Graph> import_by_format(const std::string& path, const EngineOptions& options,
                                        const InputHints& hints) {
  refuse_foreign_file(path);
  if (has_extension(path, ".onnx")) return import_onnx(path, hints);
  if (is_paddle_model(path)) return import_paddle(path, hints, shapes_in(options.profiles));
  if (is_tensorflow_model(path)) return import_tensorflow(path, hints, choice_in(options));
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    fail("{} is a folder, but not that of a SavedModel or a Paddle model. Name an ONNX file in it, or export one",
         path);
  }
  return import_onnx(path, hints);  // Download caches keep files under names that say nothing.
}

}  // namespace

InputRanks ranks_in(const std::vector<Profile>& profiles) {
  InputRanks ranks;
  for (const Profile& profile : profiles) {
    for (const auto& [name, range] : profile) ranks.emplace(name, range.optimum.size());
  }
  return ranks;
}

std::unique_ptr<Graph> import_graph(const std::string& path, const EngineOptions& options,
                                    const Assumptions& assumptions) {
  std::unique_ptr<Graph> graph = import_by_format(path, options, hints_from(options, assumptions));
  std::vector<Port> inputs;
  for (const Value input : graph->inputs()) inputs.push_back({graph->input_name(inputs.size()), input.type()});
  for (const auto& [input, shape] : options.shapes) find_port(inputs, input, 0, "input");
  return graph;
}

}  // namespace kiln
