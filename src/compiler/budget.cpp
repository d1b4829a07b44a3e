#include "compiler/budget.h"

#include <atomic>

namespace kiln {

Allocator limited(Allocator allocate, int64_t limit) {
  return [allocate = std::move(allocate), limit, used = std::make_shared<std::atomic<int64_t>>()](int64_t bytes) {
    int64_t before = *used;
    do {
      if (bytes > limit - before) {
        throw OutOfMemory(
            format("out of memory: {} more bytes of working memory are needed, with {} in use and a limit "
                   "of {}. Raise memory_limit, or run smaller shapes",
                   bytes, before, limit));
      }
    } while (!used->compare_exchange_weak(before, before + bytes));
    std::shared_ptr<void> claim(nullptr, [used, bytes](void* /*nothing*/) { *used -= bytes; });
    std::shared_ptr<void> memory = allocate(bytes);
    // A weak pointer keeps the deleter alive, so it lets go by hand.
    return std::shared_ptr<void>(memory.get(), [memory, claim](void* /*address*/) mutable {
      memory.reset();
      claim = nullptr;
    });
  };
}

}  // namespace kiln
