#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kiln {

/// A whole file, mapped read-only. Copies, and the pointers that `share` gives, keep the mapping alive.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);

  std::string_view contents() const { return {static_cast<const char*>(mapping_.get()), size_}; }
  std::shared_ptr<void> share(const void* inside) const { return {mapping_, const_cast<void*>(inside)}; }

 private:
  std::shared_ptr<void> mapping_;
  size_t size_ = 0;
};

/// Writes the pieces in order. The file at `path` is replaced whole or not at all.
void write_file(const std::string& path, std::span<const std::string_view> pieces);

/// The absolute path of the library or program that holds this code or static data.
std::filesystem::path file_holding(const void* address);

}  // namespace kiln
