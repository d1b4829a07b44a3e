// An entry on disk is the fingerprint of its value, then the value. It appears by a rename, so readers need no lock.
#include "compiler/build_cache.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// The folder may hold the user's own files too, which are never removed.
constexpr std::string_view kExtension = ".kilncache";

std::optional<std::string> read_entry(const std::string& path) try {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  const MappedFile file(path);
  const std::string_view value = file.contents().substr(std::min(fingerprint("").size(), file.contents().size()));
  if (!file.contents().starts_with(fingerprint(value))) return std::nullopt;
  return std::string(value);
} catch (const Failure&) {
  return std::nullopt;
}

bool write_entry(const fs::path& path, std::string_view value) try {
  // Entries hold code that will run, so a new folder is private.
  if (fs::create_directories(path.parent_path())) fs::permissions(path.parent_path(), fs::perms::owner_all);
  write_file(path, std::array<std::string_view, 2>{fingerprint(value), value});
  return true;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

std::string default_cache_folder() {
  if (const char* chosen = std::getenv("TENSORKILN_CACHE_DIR")) return chosen;
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches == '/') return format("{}/tensorkiln", caches);
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? format("{}/.cache/tensorkiln", home) : "";
}

std::string BuildCache::path_of(const std::string& key) const {
  return format("{}/{}{}", folder_, fingerprint(key), kExtension);
}

std::optional<std::string> BuildCache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  std::optional<std::string> value = folder_.empty() ? std::nullopt : read_entry(path_of(key));
  if (value) entries_.emplace(key, *value);
  return value;
}

void BuildCache::store(const std::string& key, std::string value) {
  if (const std::lock_guard lock(mutex_); entries_.contains(key) && entries_.at(key) == value) return;
  const bool written = !folder_.empty() && write_entry(path_of(key), value);
  const std::lock_guard lock(mutex_);
  folder_grew_ = folder_grew_ || written;
  entries_[key] = std::move(value);
}

void BuildCache::trim(uintmax_t limit) const {
  if (!folder_grew_) return;
  struct File {
    fs::file_time_type used;
    uintmax_t bytes;
    std::string path;
  };
  std::vector<File> files;
  std::error_code error;  // Other processes remove entries too.
  for (fs::directory_iterator entry(folder_, error); entry != fs::directory_iterator(); entry.increment(error)) {
    if (entry->path().extension() != kExtension) continue;
    File file{entry->last_write_time(error), entry->file_size(error), entry->path()};
    if (!error) files.push_back(std::move(file));
  }
  std::ranges::sort(files, std::greater(), &File::used);
  uintmax_t total = 0;
  for (const File& file : files) {
    total += file.bytes;
    if (total > limit) fs::remove(file.path, error);
  }
}

}  // namespace kiln
