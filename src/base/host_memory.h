#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <stdexcept>

#include "base/format.h"

namespace kiln {

/// A std::bad_alloc that says how much was wanted.
class OutOfHostMemory : public std::bad_alloc {
 public:
  explicit OutOfHostMemory(int64_t bytes)
      : message_(format("out of host memory: {} bytes could not be allocated", bytes)) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Its copies cannot throw.
};

/// Whether allocate_host() gave it, so that it is neither borrowed nor mapped.
bool is_allocated(const std::shared_ptr<void>& memory);

}  // namespace kiln
