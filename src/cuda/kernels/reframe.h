// The parameters of kiln_reframe, for the host and the device.
#pragma once

namespace kiln {

/// Copies [batch, depth, height, row] to other sizes: element i goes to i + shift, and the rest becomes zero.
struct Reframe {
  static constexpr int kThreads = 256;
  static constexpr int kBlockWords = 4 * kThreads;

  struct Axis {
    long long from, to, shift;
  };

  const void* from;
  void* to;
  Axis depth, height, row;  ///< A row is counted in words.
  int word_bytes;
  unsigned blocks_per_row;
};

}  // namespace kiln
