#include "stages/recycler.h"

#include <algorithm>
#include <bit>

namespace kiln {

Tensor Recycler::make(DType dtype, Integers shape) {
  constexpr int64_t kSmallest = 256;
  const int64_t bytes = std::max(element_count(shape) * byte_size(dtype), kSmallest);
  const auto first = std::ranges::lower_bound(blocks_, bytes, {}, &Block::bytes);
  auto block = std::find_if(first, blocks_.end(), [](const Block& each) { return each.memory.use_count() == 1; });
  if (block == blocks_.end() || block->bytes > 4 * bytes) {
    // Powers of two, so that a value that grows in a loop seldom needs a new block. Large ones are rounded less.
    const auto whole = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
    const int64_t rounded = bytes < (1 << 24) ? whole : round_up(bytes, whole / 8);
    block =
        blocks_.insert(std::ranges::upper_bound(blocks_, rounded, {}, &Block::bytes), {allocate_(rounded), rounded});
  }
  block->last_run = run_;
  return {dtype, std::move(shape), block->memory, device_};
}

void Recycler::trim() {
  constexpr int64_t kRunsKept = 16;
  ++run_;
  std::erase_if(blocks_, [&](const Block& block) { return run_ - block.last_run > kRunsKept; });
}

}  // namespace kiln
