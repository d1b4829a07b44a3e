#pragma once

#include <list>
#include <mutex>

#include "cuda/driver.h"
#include "runtime/backend.h"

namespace kiln::cuda {

/// Device memory for outputs. A block comes back when its last owner lets go, and is reused on the same stream alone,
/// so work that is still queued there finishes first. Thread-safe.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  explicit Pool(CUcontext context) : context_(context) {}
  std::shared_ptr<void> allocate(int64_t bytes, Stream stream);
  /// Memory that does not come back to the pool. If the device has too little, the free blocks make way.
  std::shared_ptr<void> reserve(int64_t bytes);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    int64_t bytes;
    std::optional<StreamIdentity> stream;
  };

  void give_back(Block block);

  CUcontext context_;
  std::mutex mutex_;
  std::list<Block> free_;  ///< The last to come back is first.
};

}  // namespace kiln::cuda
