#pragma once

#include <cstdint>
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

}  // namespace kiln
