#include "cuda/pool.h"

#include <algorithm>
#include <bit>

namespace kiln::cuda {
namespace {

constexpr size_t kMostFreeBlocks = 256;
constexpr int64_t kMostFreeBytes = int64_t{1} << 30;

/// Four sizes for each power of two, so that outputs of similar shapes share blocks.
int64_t block_size(int64_t bytes) {
  return round_up(bytes + 1,
                  std::max<int64_t>(512, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 4)));
}

}  // namespace

std::shared_ptr<void> Pool::allocate(int64_t bytes, Stream stream) {
  const CurrentContext current(context_);
  Block block{nullptr, block_size(bytes),
              stream.transform([](void* handle) { return identity_of(static_cast<CUstream>(handle)); })};
  {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(
        free_, [&](const Block& other) { return other.bytes == block.bytes && other.stream == block.stream; });
    if (found != free_.end()) {
      block = std::move(*found);
      free_.erase(found);
    }
  }
  if (!block.memory) block.memory = reserve(block.bytes);
  void* address = block.memory.get();
  return {address,
          [pool = shared_from_this(), block = std::move(block)](void*) mutable { pool->give_back(std::move(block)); }};
}

std::shared_ptr<void> Pool::reserve(int64_t bytes) {
  const CurrentContext current(context_);
  try {
    return allocate_device(bytes);
  } catch (const OutOfMemory&) {
    const std::lock_guard lock(mutex_);
    free_.clear();
    return allocate_device(bytes);
  }
}

void Pool::give_back(Block block) {
  std::list<Block> surplus;  // Freeing waits for the device, so it happens after the lock is released.
  const std::lock_guard lock(mutex_);
  free_.push_front(std::move(block));
  // The two latest always stay, so that a caller who alternates between two outputs never allocates.
  auto kept = free_.begin();
  int64_t bytes = 0;
  for (size_t count = 0; kept != free_.end() && count < kMostFreeBlocks; ++count, ++kept) {
    bytes += kept->bytes;
    if (count >= 2 && bytes > kMostFreeBytes) break;
  }
  surplus.splice(surplus.end(), free_, kept, free_.end());
}

}  // namespace kiln::cuda
