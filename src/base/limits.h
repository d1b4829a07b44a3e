// What keeps a small file from asking for endless time, memory or stack. docs/limits.md lists every limit.
#pragma once

#include <cstdint>

namespace kiln {

inline constexpr int64_t kHighestRank = 64;
/// Of a tensor, with its empty axes left out. No number in a size may be greater, so sums and strides have room.
inline constexpr int64_t kMostElements = int64_t{1} << 48;
/// Of a stride, a dilation, a window's span and its padding.
inline constexpr int64_t kWidestWindow = INT32_MAX;
/// Of branches and loops in a graph.
inline constexpr int kDeepestSubgraph = 128;
/// Of the functions in a size.
inline constexpr int kDeepestSize = 256;
/// Of the nodes that a model's file spells out.
inline constexpr int64_t kMostNodes = 1'000'000;

/// While one lives, this thread may take only so many steps to read a model. Calls of functions, drafts of loops and
/// single operators all multiply a file's nodes, so it is the steps that are counted.
class Allowance {
 public:
  Allowance();
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance();

  /// Counts a node of the file, which earns further steps.
  static void count_node();
  /// Fails if too few are left, and then each time that it is called again.
  static void spend(int64_t steps = 1);

 private:
  int64_t nodes_ = 0;
  int64_t spent_ = 0;
  Allowance* outer_;
};

}  // namespace kiln
