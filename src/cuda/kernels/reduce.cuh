#pragma once

#include "prelude.cuh"

namespace kiln {

/// Shuffles move 32 bits or more.
template <typename T>
__forceinline__ T exchange(T value, int partner_mask) {
  return T(__shfl_xor_sync(~0u, +value, partner_mask));
}

/// Combines each of `values` over a team of `Members` threads that lie `Stride` apart, and gives all of them the
/// result. The whole block, of `Threads`, calls it. The order of combination is fixed.
template <int Members, int Stride, int Threads, typename T, int Count, typename Combine>
__forceinline__ void reduce_across(T (&values)[Count], Combine combine) {
  constexpr int kSpan = Members * Stride;
#pragma unroll
  for (int distance = Stride; distance < kSpan && distance < 32; distance *= 2) {
#pragma unroll
    for (T& value : values) value = combine(value, exchange(value, distance));
  }
  if constexpr (kSpan > 32 && Members > 1) {
    constexpr int kStep = Stride > 32 ? Stride : 32;
    // Each use has its own lambda type and so its own memory: one barrier is enough.
    __shared__ T shared[Count][Threads / kStep][Stride];
    const int part = threadIdx.x / kStep, first = threadIdx.x / kSpan * (kSpan / kStep), team = threadIdx.x % Stride;
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      if (threadIdx.x % kStep < Stride) shared[index][part][team] = values[index];
    }
    __syncthreads();
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      values[index] = shared[index][first][team];
#pragma unroll
      for (int other = 1; other < kSpan / kStep; ++other) {
        values[index] = combine(values[index], shared[index][first + other][team]);
      }
    }
  }
}

}  // namespace kiln
