#pragma once

#include "runtime/backend.h"

namespace kiln {

/// Memory for the values between stages. A block is free again once nothing refers to it, which is safe because all
/// the work that uses it is in the order of one stream.
class Recycler {
 public:
  Recycler(Allocator allocate, int device) : allocate_(std::move(allocate)), device_(device) {}

  Tensor make(DType dtype, Integers shape);
  /// Ends a run, whose work has all finished. Gives back what has long been unused.
  void trim();

 private:
  struct Block {
    std::shared_ptr<void> memory;
    int64_t bytes;
    int64_t last_run;
  };

  Allocator allocate_;
  int device_;
  std::vector<Block> blocks_;  ///< The smallest first.
  int64_t run_ = 0;
};

}  // namespace kiln
