#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace kiln {
namespace {

[[noreturn]] void fail_with_errno(std::string_view action, const std::string& path) {
  fail("cannot {} {}: {}", action, path, std::generic_category().message(errno));
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_with_errno("read", path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a file", path);
  size_ = status.st_size;
  if (size_ == 0) return;
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED) fail_with_errno("map", path);
  mapping_ = {address, [size = size_](void* mapped) { munmap(mapped, size); }};
}

void write_file(const std::string& path, std::span<const std::string_view> pieces) {
  const std::string partial = format("{}.{}.partial", path, gettid());
  const File file(std::fopen(partial.c_str(), "wbe"));
  if (!file) fail_with_errno("write", path);
  bool whole = true;
  for (const std::string_view piece : pieces) {
    whole = whole && std::fwrite(piece.data(), 1, piece.size(), file.get()) == piece.size();
  }
  if (whole && std::fflush(file.get()) == 0 && std::rename(partial.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  unlink(partial.c_str());
  errno = cause;
  fail_with_errno("write", path);
}

}  // namespace kiln
