#include "cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/host_memory.h"
#include "eval/strided.h"

namespace kiln::cpu {
namespace {

constexpr int64_t kHugePage = 2 << 20;

/// Zeroed, and not resident until it is touched.
std::shared_ptr<void> map_huge_pages(int64_t bytes) {
  const int64_t mapped = round_up(bytes, kHugePage) + kHugePage;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw OutOfHostMemory(bytes);
  madvise(start, mapped, MADV_HUGEPAGE);
  return {advanced(start, -reinterpret_cast<uintptr_t>(start) % kHugePage), [=](void*) { munmap(start, mapped); }};
}

}  // namespace

std::shared_ptr<void> allocate_block(int64_t bytes) {
  return bytes < kHugePage / 8 ? allocate_host(bytes) : map_huge_pages(bytes);
}

void Workspace::grow(int64_t bytes) {
  memory_.reset();
  capacity_ = -1;
  memory_ = allocate_(bytes);
  capacity_ = bytes;
}

std::shared_ptr<void> WeightPool::allocate(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  bytes = round_up(bytes, 64);
  if (used_ + bytes > capacity_) {
    const int64_t capacity = std::max(bytes, 32 * kHugePage);
    chunk_ = map_huge_pages(capacity);
    capacity_ = capacity;
    used_ = 0;
  }
  used_ += bytes;
  return {chunk_, advanced(chunk_.get(), used_ - bytes)};
}

}  // namespace kiln::cpu
