#include "import/companion.h"

#include <algorithm>

#include "base/error.h"
#include "import/weights.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

bool lies_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

}  // namespace

MappedFile open_companion(const fs::path& model, const fs::path& location, std::string_view subject) try {
  if (location.native().contains('\0')) fail("the name of one of its files is damaged");
  const fs::path named_folder = fs::canonical(fs::absolute(model).parent_path());
  const fs::path real_folder = fs::canonical(model).parent_path();
  const fs::path named = (fs::exists(named_folder / location) ? named_folder : real_folder) / location;
  // Only the part of a path that exists has its links resolved, so nothing is opened unless that is all of it.
  const fs::path path = fs::weakly_canonical(named);
  if (!lies_inside(path, named_folder) && !lies_inside(path, real_folder)) {
    fail("{} lies outside the model's folder, so it is not read. Copy it there", subject);
  }
  if (!fs::exists(named)) fail("{} is missing. Put it beside the model", subject);
  MappedFile file(path);
  refuse_lfs_pointer(file, subject);
  return file;
} catch (const fs::filesystem_error& error) {
  fail("cannot read {}: {}", subject, error.code().message());
}

}  // namespace kiln
