#include "base/file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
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

bool write_pieces(std::span<const std::string_view> pieces, std::FILE* file) {
  const auto write = [&](std::string_view piece) {
    return piece.empty() || std::fwrite(piece.data(), 1, piece.size(), file) == piece.size();
  };
  return std::ranges::all_of(pieces, write) && std::fflush(file) == 0;
}

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  // Opening a pipe would otherwise wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const File file(descriptor < 0 ? nullptr : fdopen(descriptor, "rb"));
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_with_errno("read", path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a file", path);
  size_ = status.st_size;
  if (size_ == 0) return;
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED) fail_with_errno("map", path);
  mapping_ = {address, [size = size_](void* mapped) { munmap(mapped, size); }};
}

void write_file(const std::string& path, std::span<const std::string_view> pieces) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // Such as /dev/null, which must not be replaced.
    const File file(std::fopen(path.c_str(), "wbe"));
    if (!file || !write_pieces(pieces, file.get())) fail_with_errno("write", path);
    return;
  }
  std::error_code error;
  const std::filesystem::path target = exists ? std::filesystem::canonical(path, error) : std::filesystem::path(path);
  if (error) fail("cannot write {}: {}", path, error.message());
  // Processes in containers share a volume and may share a number too, so the name is random.
  const std::string partial = target.parent_path() / format("tensorkiln-{:08x}.partial", std::random_device()());
  const File file(std::fopen(partial.c_str(), "wbxe"));
  if (!file) fail_with_errno("write", path);
  if (exists) fchmod(fileno(file.get()), old.st_mode & ACCESSPERMS);
  // Some file systems report a full disk only at the sync, and after a power cut the rename alone might have lasted.
  if (write_pieces(pieces, file.get()) && (!exists || fsync(fileno(file.get())) == 0) &&
      std::rename(partial.c_str(), target.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  unlink(partial.c_str());
  errno = cause;
  fail_with_errno("write", path);
}

std::filesystem::path file_holding(const void* address) {
  Dl_info holder{};
  dladdr(address, &holder);
  return std::filesystem::absolute(holder.dli_fname);
}

}  // namespace kiln
