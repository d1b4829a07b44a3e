#include "import/paddle/model.h"

#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/path.h"
#include "import/paddle/importer.h"
#include "import/weights.h"

namespace kiln::paddle {
namespace {

namespace fs = std::filesystem;

bool is_program(const std::string& path) { return has_extension(path, ".json") || has_extension(path, ".pdmodel"); }

fs::path parameters_of(fs::path program) {
  std::error_code ignored;
  const fs::path usual = program.replace_extension(".pdiparams");
  return !fs::exists(usual, ignored) && fs::exists(program.replace_extension(".PDIPARAMS"), ignored) ? program : usual;
}

/// The programs that a path may stand for. Of two with one prefix, Paddle takes the JSON.
std::set<fs::path> programs_at(const fs::path& path) {
  std::set<fs::path> programs;
  std::error_code ignored;
  const auto add_prefix = [&](const std::string& prefix) {
    for (const char* extension : {".json", ".JSON", ".pdmodel", ".PDMODEL"}) {
      if (!fs::is_regular_file(prefix + extension, ignored)) continue;
      programs.insert(prefix + extension);
      return;
    }
  };
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    // A folder may hold other JSON files too.
    fs::path file = entry.path();
    if (has_extension(file.native(), ".pdmodel") || has_extension(file.native(), ".pdiparams") ||
        file.filename() == "inference.json" || file.filename() == "model.json") {
      add_prefix(file.replace_extension());
    }
  }
  if (!programs.empty()) return programs;
  if (is_program(path)) return {path};
  if (has_extension(path.native(), ".pdiparams")) add_prefix(fs::path(path).replace_extension());
  if (!fs::is_regular_file(path, ignored)) add_prefix(path);
  return programs;
}

}  // namespace

void with_model(const std::string& path, const std::function<void(const Model&)>& use) {
  std::vector<std::string> programs;
  for (const fs::path& program : programs_at(path)) programs.push_back(program);
  if (programs.empty()) fail("{}: there is no .json or .pdmodel file of that name. Put it beside the weights", path);
  if (programs.size() > 1) fail("{} holds several models. Name one of them: {}", path, join(programs));
  const std::string& found = programs.front();
  const MappedFile file(found);
  try {
    refuse_lfs_pointer(file, "it");
    Model model{file.contents(), (has_extension(found, ".json") ? parse_pir : parse_legacy)(file.contents())};
    model.parameters = read_parameters(parameters_of(found), found, model.program);
    use(model);
  } catch (const Failure& failure) {
    fail("{}: {}", found, failure.what());
  }
}

}  // namespace kiln::paddle

bool kiln::is_paddle_model(const std::string& path) {
  return has_extension(path, ".pdiparams") || !paddle::programs_at(path).empty();
}
