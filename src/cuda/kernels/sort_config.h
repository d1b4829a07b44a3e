// What the host and the kernels of sort.cuh and detection.cuh agree on.
#pragma once

namespace kiln {

inline constexpr int kSortTile = 1024;
inline constexpr int kSortThreads = kSortTile / 2;
inline constexpr int kMergedRuns = 8;
/// Two of the widest entries.
inline constexpr int kSortBytesPerElement = 32;

struct SortPass {
  long long span;  ///< Of the runs that it merges.
  int number;
  int is_last;
};

/// A warp for each of the 32 boxes that are decided at once.
inline constexpr int kSuppressThreads = 1024;

/// The boxes [first, end) of each group.
struct Panel {
  long long first, end;
};

}  // namespace kiln
