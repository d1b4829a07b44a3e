#include "compiler/host_pool.h"

#include <algorithm>

#include "base/tensor.h"

namespace kiln {

std::shared_ptr<void> HostPool::allocate(int64_t bytes) {
  constexpr int64_t kLeastPooled = 128 << 10;  // Where glibc starts to map and trim.
  if (bytes < kLeastPooled) return allocate_host(bytes);

  std::list<Block> taken;
  {
    const std::lock_guard lock(spares_->mutex);
    const auto found = std::ranges::find_if(
        spares_->blocks, [&](const Block& block) { return bytes <= block.bytes && block.bytes <= bytes + bytes / 4; });
    if (found != spares_->blocks.end()) taken.splice(taken.begin(), spares_->blocks, found);
  }
  if (taken.empty()) taken.push_back({allocate_host(bytes), bytes});
  void* address = taken.front().memory.get();
  return {address, [taken = std::move(taken), pool = std::weak_ptr(spares_)](void* /*address*/) mutable {
            const std::shared_ptr<Spares> spares = pool.lock();
            if (!spares) return;
            const std::lock_guard lock(spares->mutex);
            spares->blocks.splice(spares->blocks.begin(), taken);
            if (spares->blocks.size() > spares->limit) spares->blocks.pop_back();
          }};
}

}  // namespace kiln
