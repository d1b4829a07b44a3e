#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "runtime/backend.h"
#include "runtime/engine_file.h"

namespace kiln {

/// $TENSORKILN_CACHE_DIR, or else `tensorkiln` in the user's cache folder. Empty if there is no such folder.
std::string default_cache_folder();

/// The cache of one build: an engine file's entries, backed by a folder that processes share. Whatever the build finds
/// or stores ends up in `entries`. A folder that is empty text, unreadable or unwritable only makes builds slower.
class BuildCache : public Cache {
 public:
  static constexpr uintmax_t kFolderLimit = uintmax_t{1} << 30;

  BuildCache(CacheEntries& entries, std::string folder) : entries_(entries), folder_(std::move(folder)) {}

  std::optional<std::string> find(const std::string& key) override;
  void store(const std::string& key, std::string value) override;
  /// If this build added to the folder, removes its least recently used entries until the rest fit.
  void trim(uintmax_t limit = kFolderLimit) const;

 private:
  std::string path_of(const std::string& key) const;

  CacheEntries& entries_;
  std::string folder_;
  std::mutex mutex_;
  bool folder_grew_ = false;
};

}  // namespace kiln
