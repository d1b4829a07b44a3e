// A stable sort of rows that keeps the first `count` of each: blocks sort tiles, then passes merge the sorted runs.
// A run keeps its place in the row, and only its first `count` entries, so a small count makes the merges cheap.
#pragma once

#include "ordering.h"
#include "sequence.cuh"
#include "sort_config.h"

namespace kiln {

/// A Sort's operand.
template <bool Descending, typename T>
struct Elements {
  const T* elements;
  auto operator()(int64_t place) const { return ordering::sort_key(widen(elements[place]), Descending); }
};

/// A Scatter's rows, as they are once wrapped.
template <typename Row>
struct WrappedRows {
  const Row* rows;
  int64_t height;
  int32_t* status;
  int32_t step;
  uint64_t operator()(int64_t place) const { return checked_index(rows[place], height, true, status, step); }
};

/// The workspace holds two arrays of entries. Each pass reads the one that the pass before it wrote.
template <typename Key>
struct Runs {
  using Entry = ordering::Entry<Key>;
  Entry* workspace;
  int64_t* positions;
  int64_t rows, length, count;
  SortPass pass;

  const Entry* source(int64_t row) const { return workspace + ((pass.number + 1) % 2 * rows + row) * length; }

  /// Places the entry of this rank in the run that starts at `start`.
  void put(int64_t row, int64_t start, int64_t rank, const Entry& entry) const {
    if (rank >= count) return;
    if (pass.is_last) positions[row * count + rank] = entry.position;
    if (!pass.is_last) workspace[(pass.number % 2 * rows + row) * length + start + rank] = entry;
  }

  /// A bitonic network in shared memory. Short rows share a tile, each padded to a power of two.
  template <typename KeyAt>
  void sort_tiles(const KeyAt& key_at) const {
    __shared__ Entry tile[kSortTile];
    int width = 1;
    while (width < kSortTile && width < length) width *= 2;
    const int64_t runs = (length + width - 1) / width, runs_in_tile = kSortTile / width;
    for (int64_t first = blockIdx.x * runs_in_tile; first < rows * runs; first += gridDim.x * runs_in_tile) {
      const auto for_each_slot = [&](const auto& visit) {
        for (int slot = threadIdx.x; slot < kSortTile; slot += kSortThreads) {
          const int64_t run = first + slot / width, start = run % runs * width;
          visit(tile[slot], run < rows * runs && start + slot % width < length, run / runs, start, slot % width);
        }
      };
      for_each_slot([&](Entry& entry, bool exists, int64_t row, int64_t start, int offset) {
        entry = exists ? Entry{key_at(row * length + start + offset), uint32_t(start + offset)} : Entry{~Key(0), ~0u};
      });
      for (int size = 2; size <= width; size *= 2) {
        for (int distance = size / 2; distance > 0; distance /= 2) {
          __syncthreads();
          const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
          const int high = distance == size / 2 ? low ^ (size - 1) : low + distance;
          const Entry a = tile[low], b = tile[high];
          if (b < a) tile[low] = b, tile[high] = a;
        }
      }
      __syncthreads();
      for_each_slot([&](const Entry& entry, bool exists, int64_t row, int64_t start, int offset) {
        if (exists) put(row, start, offset, entry);
      });
    }
  }

  /// An entry's rank is the number of entries before it in the runs that merge. The searches go in step, so that their
  /// loads overlap.
  void merge() const {
    const int64_t span = pass.span, kept = min(span, count), runs = (length + span - 1) / span;
    int64_t longest_step = 1;
    while (longest_step * 2 <= kept) longest_step *= 2;
    for (int64_t item = int64_t(blockIdx.x) * kSortThreads + threadIdx.x; item < rows * runs * kept;
         item += int64_t(gridDim.x) * kSortThreads) {
      const int64_t row = item / kept / runs, run = item / kept % runs, place = run * span + item % kept;
      if (place >= length) continue;
      const int64_t start = run / kMergedRuns * kMergedRuns * span;
      const Entry entry = source(row)[place];
      const Entry* group = source(row) + start;
      uint32_t before[kMergedRuns] = {};
      for (uint32_t step = longest_step; step > 0; step /= 2) {
#pragma unroll
        for (int other = 0; other < kMergedRuns; ++other) {
          const uint32_t probe = before[other] + step - 1;
          const bool exists = probe < kept && start + other * span + probe < length;
          const Entry found = group[exists ? other * span + probe : 0];
          before[other] += exists && found < entry ? step : 0;
        }
      }
      int64_t rank = 0;
#pragma unroll
      for (int other = 0; other < kMergedRuns; ++other) rank += before[other];
      put(row, start, rank, entry);
    }
  }
};

template <typename KeyAt>
auto runs_of(const KeyAt& key_at, char* workspace, int64_t* positions, int64_t rows, int64_t length, int64_t count,
             SortPass pass) {
  using Key = decltype(key_at(0));
  return Runs<Key>{reinterpret_cast<ordering::Entry<Key>*>(workspace), positions, rows, length, count, pass};
}

/// Where a Scatter's sort leaves the order of its updates.
inline int64_t* order_in(char* workspace, int64_t updates) {
  return reinterpret_cast<int64_t*>(workspace + updates * kSortBytesPerElement);
}

/// `order` lists the updates by row. The thread of a row's first update applies them all, in their order, so the result
/// is the same in every run and on every device.
template <typename RowAt, typename In, typename Update, typename Out, typename Combine>
void combine_rows(const RowAt& row_at, const int64_t* order, const In* input, const Update* updates, Out* output,
                  int64_t count, int64_t width, const Combine& combine) {
  if (row_at.height == 0) return;
  for (int64_t place = grid_thread(); place < count * width; place += grid_threads()) {
    const int64_t first = place / width, column = place % width, row = row_at(order[first]);
    if (first > 0 && row_at(order[first - 1]) == row) continue;
    // With the end known, the loads below need not wait for each other.
    const auto belongs = [&](int64_t update) { return update < count && row_at(order[update]) == row; };
    int64_t last = first, step = 1;
    for (; belongs(last + step); step *= 2) last += step;
    for (step /= 2; step > 0; step /= 2) last += belongs(last + step) ? step : 0;
    decltype(widen(In{})) total[] = {widen(input[row * width + column])};
#pragma unroll 8
    for (int64_t update = first; update <= last; ++update) {
      total[0] = combine(total[0], widen(updates[order[update] * width + column]));
    }
    store(output + row * width + column, total);
  }
}

}  // namespace kiln
