#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/format.h"
#include "cuda/driver.h"

namespace kiln::cuda {

/// Keeps the most recently used of some costly objects, apart for each CUDA context. Thread-safe.
template <typename T>
class Memo {
 public:
  /// Never destroyed, since at exit the driver may have gone first.
  static Memo& shared() {
    static auto* const memo = new Memo;
    return *memo;
  }

  /// `make` gives a shared pointer, which may be null. Threads that want the same key wait for one call of it.
  template <typename Make>
  std::shared_ptr<T> get(const std::string& key, Make make) {
    const std::shared_ptr<Entry> entry = find(format("{} {}", device_address(current_context()), key));
    const std::lock_guard lock(entry->mutex);
    if (!entry->is_made) entry->object = make();
    entry->is_made = true;
    return entry->object;
  }

 private:
  static constexpr size_t kCapacity = 1024;

  struct Entry {
    std::mutex mutex;
    bool is_made = false;
    std::shared_ptr<T> object;
    uint64_t last_use = 0;
  };

  std::shared_ptr<Entry> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    if (entries_.size() == kCapacity && !entries_.contains(key))
      entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& item) { return item.second->last_use; }));
    std::shared_ptr<Entry>& entry = entries_[key];
    if (!entry) entry = std::make_shared<Entry>();
    entry->last_use = ++clock_;
    return entry;
  }

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  uint64_t clock_ = 0;
};

}  // namespace kiln::cuda
