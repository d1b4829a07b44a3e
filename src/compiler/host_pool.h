#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

namespace kiln {

/// Host memory for outputs. The C library returns large blocks to the system, and faulting their pages in again can
/// cost more than the run, so the latest that were released are kept. Blocks may outlive the pool, in any thread.
class HostPool {
 public:
  explicit HostPool(size_t most_spares) : spares_(std::make_shared<Spares>()) { spares_->limit = most_spares; }

  std::shared_ptr<void> allocate(int64_t bytes);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    int64_t bytes;
  };
  struct Spares {
    std::mutex mutex;
    std::list<Block> blocks;  ///< The latest first.
    size_t limit;
  };

  std::shared_ptr<Spares> spares_;
};

}  // namespace kiln
