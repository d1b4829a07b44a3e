#include "runtime/weight_copies.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/host_memory.h"
#include "base/parallel.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Weight = EngineFile::Weight;

constexpr int64_t kCopyAlignment = 64;
/// Writes to one file take turns, so each job has a file of about this size. A smaller model stays in memory.
constexpr int64_t kBatchBytes = 32 << 20;

struct Batch {
  std::vector<Weight*> weights;
  Integers offsets;
  int64_t bytes = 0;
};

/// Empty unless the weights are large, and would take only a small part of its free space.
fs::path folder_for(int64_t bytes) {
  std::error_code error;
  const fs::path folder = fs::temp_directory_path(error);
  rlimit largest_file{};
  if (error || bytes < 2 * kBatchBytes || getrlimit(RLIMIT_FSIZE, &largest_file) != 0) return {};
  const uint64_t room = std::min<uint64_t>(fs::space(folder, error).available / 4, largest_file.rlim_cur);
  return !error && static_cast<uint64_t>(bytes) < room ? folder : fs::path();
}

bool move_to_file(const Batch& batch, const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) return false;
  bool is_whole = ftruncate(descriptor, batch.bytes) == 0;
  for (size_t index = 0; is_whole && index < batch.weights.size(); ++index) {
    const auto& [data, bytes] = *batch.weights[index];
    for (size_t done = 0; is_whole && done < bytes;) {
      const ssize_t written = pwrite(descriptor, static_cast<const char*>(data.get()) + done, bytes - done,
                                     batch.offsets[index] + static_cast<int64_t>(done));
      is_whole = written > 0;
      done += written;
    }
  }
  void* start = is_whole ? mmap(nullptr, batch.bytes, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
  close(descriptor);
  if (start == MAP_FAILED) return false;
  const std::shared_ptr<void> mapping(start, [bytes = batch.bytes](void* mapped) { munmap(mapped, bytes); });
  for (size_t index = 0; index < batch.weights.size(); ++index)
    batch.weights[index]->data = {mapping, static_cast<char*>(start) + batch.offsets[index]};
  return true;
}

void move_to_memory(Weight* weight) {
  auto& [data, bytes] = *weight;
  if (is_allocated(data)) return;
  const std::shared_ptr<void> source = std::exchange(data, allocate_host(static_cast<int64_t>(bytes)));
  std::copy_n(static_cast<const char*>(source.get()), bytes, static_cast<char*>(data.get()));
}

}  // namespace

void keep_copies(std::map<std::string, Weight>& weights) {
  std::vector<Batch> batches;
  int64_t total = 0;
  for (auto& [name, weight] : weights) {
    Batch& batch = batches.empty() || batches.back().bytes >= kBatchBytes ? batches.emplace_back() : batches.back();
    const int64_t bytes = round_up(static_cast<int64_t>(weight.bytes) + 1, kCopyAlignment);
    batch.weights.push_back(&weight);
    batch.offsets.push_back(std::exchange(batch.bytes, batch.bytes + bytes));
    total += bytes;
  }
  const fs::path folder = folder_for(total);
  run_jobs(std::ssize(batches), [&](int64_t index) {
    if (folder.empty() || !move_to_file(batches[index], folder))
      std::ranges::for_each(batches[index].weights, move_to_memory);
  });
}

}  // namespace kiln
