#pragma once

#include "prelude.cuh"
#include "reframe.h"

namespace kiln {

template <int WordBytes>
__forceinline__ void reframe_words(const Reframe& frame) {
  using Word = typename WordOf<WordBytes>::Type;
  const uint32_t row = blockIdx.x / frame.blocks_per_row;
  const uint32_t plane = row / uint32_t(frame.height.to);
  const uint32_t image = plane / uint32_t(frame.depth.to);
  const int64_t y = row - plane * frame.height.to - frame.height.shift;
  const int64_t z = plane - image * frame.depth.to - frame.depth.shift;
  const bool has_source = y >= 0 && y < frame.height.from && z >= 0 && z < frame.depth.from;
  const int64_t source = ((image * frame.depth.from + z) * frame.height.from + y) * frame.row.from;
  const int64_t first = int64_t(blockIdx.x % frame.blocks_per_row) * Reframe::kBlockWords + threadIdx.x;
#pragma unroll
  for (int offset = 0; offset < Reframe::kBlockWords; offset += Reframe::kThreads) {
    const int64_t x = first + offset - frame.row.shift;
    Word word{};
    if (has_source && x >= 0 && x < frame.row.from) word = static_cast<const Word*>(frame.from)[source + x];
    if (first + offset < frame.row.to) static_cast<Word*>(frame.to)[row * frame.row.to + first + offset] = word;
  }
}

struct NoArguments {
  uint64_t unused;
};

extern "C" __global__ void kiln_reframe(const NoArguments, const __grid_constant__ Reframe frame) {
  wait_for_producers();
  switch (frame.word_bytes) {
    case 2: return reframe_words<2>(frame);
    case 4: return reframe_words<4>(frame);
    case 8: return reframe_words<8>(frame);
    default: return reframe_words<16>(frame);
  }
}

}  // namespace kiln
