// Ops whose results depend on the order of elements, or whose writes depend on data. Blocks have kSequenceThreads.
#pragma once

#include "prelude.cuh"

namespace kiln {

inline constexpr int kSequenceThreads = 256;

template <bool Multiplies, typename T>
T accumulate(T& total, T value) {
  return total = T(Multiplies ? total * value : total + value);
}

/// Inclusive sums over the block. `total` gains the sum of all, and what it held before is added to each result.
template <typename T, bool Multiplies = false>
T running_sum(T value, T& total) {
  __shared__ T of_warp[kSequenceThreads / 32];
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = T(__shfl_up_sync(~0u, +value, distance));
    if (threadIdx.x % 32 >= distance) accumulate<Multiplies>(value, earlier);
  }
  __syncthreads();
  if (threadIdx.x % 32 == 31) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kSequenceThreads / 32; ++warp) {
    if (warp == threadIdx.x / 32) accumulate<Multiplies>(value, total);
    accumulate<Multiplies>(total, of_warp[warp]);
  }
  return value;
}

__forceinline__ int64_t grid_thread() { return int64_t(blockIdx.x) * kSequenceThreads + threadIdx.x; }
__forceinline__ int64_t grid_threads() { return int64_t(gridDim.x) * kSequenceThreads; }

/// One long line, by a block whose threads each take `Run` neighbours at a time.
template <bool Multiplies, int Run, typename In, typename Out>
void sum_line(const In* input, Out* output, int64_t length, int64_t stride) {
  using Sum = decltype(widen(In{}));
  __shared__ Sum before[kSequenceThreads + 1];
  Sum total = Multiplies;
  for (int64_t first = 0; first < length; first += kSequenceThreads * Run) {
    const int64_t own = first + threadIdx.x * Run;
    Sum sums[Run], last = Multiplies;
#pragma unroll
    for (int step = 0; step < Run; ++step) {
      sums[step] =
          accumulate<Multiplies>(last, own + step < length ? widen(input[(own + step) * stride]) : Sum(Multiplies));
    }
    if (threadIdx.x == 0) before[0] = total;
    const Sum through = running_sum<Sum, Multiplies>(last, total);
    before[threadIdx.x + 1] = through;
    __syncthreads();
#pragma unroll
    for (int step = 0; step < Run; ++step) {
      const Sum sum[] = {accumulate<Multiplies>(sums[step], before[threadIdx.x])};
      if (own + step < length) store(output + (own + step) * stride, sum);
    }
  }
}

/// Sums along the middle axis of [outer, length, inner]: a block for each line if they are long or few, else a thread.
template <bool Multiplies, typename In, typename Out>
void cumulative_sum(const In* input, Out* output, int64_t outer, int64_t length, int64_t inner) {
  const bool by_block = (length >= 64 && inner < 32) || outer * inner <= gridDim.x;
  for (int64_t line = by_block ? blockIdx.x : grid_thread(); line < outer * inner;
       line += by_block ? gridDim.x : grid_threads()) {
    const int64_t start = line / inner * length * inner + line % inner;
    if (by_block && length > 4 * kSequenceThreads) {
      sum_line<Multiplies, 16>(input + start, output + start, length, inner);
    } else if (by_block) {
      sum_line<Multiplies, 1>(input + start, output + start, length, inner);
    } else {
      decltype(widen(In{})) total[] = {Multiplies};
      for (int64_t place = start; place < start + length * inner; place += inner) {
        accumulate<Multiplies>(total[0], widen(input[place]));
        store(output + place, total);
      }
    }
  }
}

template <typename In, typename Out>
void copy_elements(const In* input, Out* output, int64_t count) {
  for (int64_t place = grid_thread(); place < count; place += grid_threads()) {
    const decltype(widen(In{})) value[] = {widen(input[place])};
    store(output + place, value);
  }
}

/// An f32 operand may be stored narrow.
template <typename In, typename Out>
void copy_bits(const In* input, Out* output, int64_t count) {
  for (int64_t place = grid_thread(); place < count; place += grid_threads()) {
    if constexpr (sizeof(In) == sizeof(Out)) {
      output[place] = __builtin_bit_cast(Out, input[place]);
    } else {
      output[place] = __builtin_bit_cast(Out, widen(input[place]));
    }
  }
}

/// A Scatter in three kernels. Of several updates to one row, the last is written.
template <typename Row>
struct Replacement {
  const Row* rows;
  int32_t* last_update;  ///< By row.
  int64_t count, height;
  int32_t* status;
  int32_t step;

  int64_t row_of(int64_t update) const { return checked_index(rows[update], height, true, status, step); }

  void clear() const {
    for (int64_t update = grid_thread(); update < count; update += grid_threads()) {
      if (const int64_t row = row_of(update); height > 0) last_update[row] = 0;
    }
  }

  void claim() const {
    for (int64_t update = grid_thread(); height > 0 && update < count; update += grid_threads()) {
      atomicMax(last_update + row_of(update), int32_t(update));
    }
  }

  template <typename In, typename Out>
  void write(const In* updates, Out* output, int64_t width) const {
    for (int64_t place = grid_thread(); height > 0 && place < count * width; place += grid_threads()) {
      const int64_t row = row_of(place / width);
      const decltype(widen(In{})) value[] = {widen(updates[place])};
      if (last_update[row] == place / width) store(output + row * width + place % width, value);
    }
  }
};

/// Each block takes an equal stretch of the mask. The first pass counts; the second, given the counts, writes
/// positions.
template <bool Writes>
void find_nonzero(const bool* mask, int64_t length, int64_t* counts, int64_t* positions, int64_t* found) {
  int64_t total = 0;
  for (int first = 0; Writes && first < blockIdx.x; first += kSequenceThreads) {
    running_sum(first + threadIdx.x < blockIdx.x ? counts[first + threadIdx.x] : 0, total);
  }
  const int64_t stretch = (length + gridDim.x - 1) / gridDim.x, end = min(length, (blockIdx.x + 1) * stretch);
  for (int64_t first = blockIdx.x * stretch; first < end; first += kSequenceThreads) {
    const int64_t place = first + threadIdx.x;
    const bool set = place < end && mask[place];
    const int64_t rank = running_sum<int64_t>(set, total);
    if (Writes && set) positions[rank - 1] = place;
  }
  if (threadIdx.x != 0) return;
  if (!Writes) counts[blockIdx.x] = total;
  if (Writes && blockIdx.x == gridDim.x - 1) *found = total;
}

/// Between a caller's buffer and its staging area, both aligned to 16 bytes. They may be one and the same.
inline void copy_bytes(const char* from, char* to, int64_t count) {
  if (from == to) return;
  for (int64_t word = grid_thread(); word < count / 16; word += grid_threads()) {
    reinterpret_cast<uint4*>(to)[word] = reinterpret_cast<const uint4*>(from)[word];
  }
  if (const int64_t byte = count / 16 * 16 + grid_thread(); byte < count) to[byte] = from[byte];
}

}  // namespace kiln
