#pragma once

#include "runtime/backend.h"

namespace kiln {

/// An allocator that refuses to have more than `limit` bytes out at once. Its copies share the count.
Allocator limited(Allocator allocate, int64_t limit);

}  // namespace kiln
