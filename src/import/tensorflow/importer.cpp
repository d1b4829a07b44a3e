#include "import/tensorflow/importer.h"

#include <filesystem>
#include <protozero/exception.hpp>

#include "base/error.h"
#include "base/limits.h"
#include "base/path.h"
#include "import/blockers.h"
#include "import/tensorflow/translator.h"

namespace kiln::tensorflow {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<Graph> import_model(const Model& model, const MappedFile& file, const fs::path& path,
                                    const InputHints& hints) {
  if (model.outputs.empty()) fail("it has no outputs");
  auto graph = std::make_unique<Graph>();
  Flow flow(model);
  Variables variables(model, flow, path);
  Blockers blockers;
  Translator translator(
      *graph, flow, variables, &file,
      [&](Site site, const auto& work) { return blockers.attempt(to_string(site.origin()), work); }, hints);
  for (const Port& input : model.inputs) {
    blockers.attempt(format("input \"{}\"", input.name), [&] {
      const Edge edge = flow.find(input.tensor);
      translator.block(edge);
      translator.add_input(edge, input.name, dtype_of(input.type), input.shape);
    });
  }
  for (const Port& output : model.outputs) {
    blockers.attempt(format("output \"{}\"", output.name), [&] {
      blockers.declare_output(output.name, output.type == 0 ? DType::F32 : dtype_of(output.type));
      translator.add_output(flow.find(output.tensor), output.name, output.type);
    });
  }
  blockers.finish(*graph);
  return graph;
}

constexpr std::string_view kSavedModel = "saved_model.pb";

std::unique_ptr<Graph> import_file(const fs::path& path, const InputHints& hints, const SignatureChoice& choice) try {
  const MappedFile file(path);
  if (file.contents().empty()) fail("the file is empty");
  refuse_lfs_pointer(file, "it");
  // A SavedModel begins with its schema's version, and a GraphDef with a node. Either may bear the other's name.
  const bool is_saved_model = file.contents().starts_with('\x08');
  if (!is_saved_model && !(choice.signature.empty() && choice.tags.empty()))
    fail("a frozen graph has no signatures or tags");
  const Allowance allowance;
  const Model model = is_saved_model ? parse_saved_model(file.contents(), choice) : parse_graph_def(file.contents());
  return import_model(model, file, path, hints);
} catch (const protozero::exception&) {
  fail("it is truncated or damaged, or is not a TensorFlow model");
}

}  // namespace
}  // namespace kiln::tensorflow

namespace kiln {

using tensorflow::kSavedModel;
namespace fs = std::filesystem;

bool is_tensorflow_model(const std::string& path) {
  std::error_code ignored;
  return has_extension(path, ".pb") || fs::exists(fs::path(path) / kSavedModel, ignored);
}

std::unique_ptr<Graph> import_tensorflow(const std::string& path, const InputHints& hints,
                                         const SignatureChoice& choice) try {
  std::error_code ignored;
  return tensorflow::import_file(fs::is_directory(path, ignored) ? path / fs::path(kSavedModel) : fs::path(path), hints,
                                 choice);
} catch (const Failure& failure) {
  fail("{}: {}", path, failure.what());
}

}  // namespace kiln
