// Large blocks ask for huge pages: they spare the TLB, and are contiguous in the physically indexed caches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

namespace kiln::cpu {

/// Uninitialised.
std::shared_ptr<void> allocate_block(int64_t bytes);

/// Memory that grows to the largest request so far.
class Workspace {
 public:
  using Allocate = std::function<std::shared_ptr<void>(int64_t)>;
  explicit Workspace(Allocate allocate = allocate_block) : allocate_(std::move(allocate)) {}

  /// Room for `count` elements. What it held is lost if it has to grow.
  template <typename T = std::byte>
  T* reserve(int64_t count) {
    if (count * static_cast<int64_t>(sizeof(T)) > capacity_) grow(count * sizeof(T));
    return static_cast<T*>(memory_.get());
  }

 private:
  void grow(int64_t bytes);

  Allocate allocate_;
  std::shared_ptr<void> memory_;
  int64_t capacity_ = -1;
};

/// Hands out zeroed memory for packed weights, so that small ones share huge pages. Thread-safe.
class WeightPool {
 public:
  std::shared_ptr<void> allocate(int64_t bytes);

 private:
  std::mutex mutex_;
  std::shared_ptr<void> chunk_;
  int64_t used_ = 0;
  int64_t capacity_ = -1;
};

}  // namespace kiln::cpu
