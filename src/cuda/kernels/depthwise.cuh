// Depthwise convolution on the tensor cores, alone or with the projection that follows it.
//
// A product with a diagonal matrix scales each channel by its own weight and leaves it in its own thread. Seven eighths
// of that is wasted, yet it outruns scalar arithmetic, and the operands need no widening. A warp takes a chunk of 32
// channels, 8 for each thread, at a patch 8 positions wide, one for each quad of threads.
//
// Config has: Element, channels, taps, stride and dilation, warps (in a block) and rows (of a patch; even).
#pragma once

#include "arithmetic.cuh"
#include "mma.cuh"

namespace kiln {

struct Plane {
  int y, x;
};

struct DepthwiseSizes {
  Plane input, output, padding;
};

template <typename Config>
class Depthwise {
  using T = typename Config::Element;
  static constexpr Plane kTaps = Config::taps, kStride = Config::stride, kDilation = Config::dilation;
  static constexpr Plane kWarps = Config::warps;
  static constexpr int kRows = Config::rows, kHalf = kRows / 2, kChunks = (Config::channels + 31) / 32;
  static constexpr int kThreads = 32 * kWarps.y * kWarps.x;
  static constexpr Plane kTile{kRows * kWarps.y, 8 * kWarps.x};
  static constexpr Plane kHalo{(kTile.y - 1) * kStride.y + (kTaps.y - 1) * kDilation.y + 1,
                               (kTile.x - 1) * kStride.x + (kTaps.x - 1) * kDilation.x + 1};
  /// Columns are sorted by their remainder to the stride, so that a warp reads neighbours.
  static constexpr int kPhase = (kHalo.x + kStride.x - 1) / kStride.x;
  using Stage = uint4[kHalo.y][kStride.x * kPhase][4];

  /// A pair of columns in each of two rows, kHalf apart, for each of `count` products.
  template <int count>
  struct Sums {
    float values[kHalf][count][4] = {};

    /// Four products' worth of one row.
    void read(float (&run)[8], int row, int first = 0) const {
#pragma unroll
      for (int i = 0; i < 8; ++i) run[i] = values[row % kHalf][first + i / 2][row / kHalf * 2 + i % 2];
    }
  };

 public:
  static constexpr int kStageBytes = sizeof(Stage);

  /// `filter` is [tap][channel], with the channels padded to whole chunks.
  Depthwise(const T* input, const T* filter, DepthwiseSizes sizes) : input_(input), filter_(filter), sizes_(sizes) {}

  /// A block takes one chunk of one tile.
  template <typename Epilogue>
  void run(const Epilogue& epilogue, bool beside) {
    const int chunk = blockIdx.x % kChunks;
    place(blockIdx.x / kChunks);
    const auto constants = epilogue.constants(min(channel(chunk), Config::channels - 8));
    wait_for_producers(beside);
    release_consumers();
    fetch(chunk, stage(0));
    await_copies();
    __syncthreads();
    finish(epilogue, constants, convolve(chunk, stage(0)), 0, channel(chunk), Config::channels);
    outlast_producers();
  }

  /// A block takes all chunks of one tile. `activation` leaves its results in the sums, which are the projection's
  /// left operand as they lie. `weights` are [chunk][product][lane], as the lanes hold them.
  template <int Columns, typename Activation, typename Epilogue>
  void run(const Activation& activation, const uint4* weights, const Epilogue& epilogue, bool beside) {
    constexpr int kProducts = (Columns + 31) / 32 * 4;
    place(blockIdx.x);
    wait_for_producers(beside);
    release_consumers();
    fetch(0, stage(0));
    Sums<kProducts> projected;
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int inside = min(channel(chunk), Config::channels - 8);
      const auto constants = activation.constants(inside);
      uint4 right[kProducts];
#pragma unroll
      for (int p = 0; p < kProducts; ++p) right[p] = __ldg(weights + (chunk * kProducts + p) * 32 + threadIdx.x % 32);
      await_copies();
      __syncthreads();
      if (chunk + 1 < kChunks) fetch(chunk + 1, stage(1 - chunk % 2));
      const Sums<4> sums = convolve(chunk, stage(chunk % 2));
#pragma unroll
      for (int row = 0; row < kHalf; ++row) {
        const uint4 top = activate(activation, constants, sums, row, inside);
        const uint4 bottom = activate(activation, constants, sums, row + kHalf, inside);
#pragma unroll
        for (int p = 0; p < kProducts; ++p) {
          multiply_add<T>(projected.values[row][p], {top.x, bottom.x, top.y, bottom.y}, right[p].x, right[p].y);
          multiply_add<T>(projected.values[row][p], {top.z, bottom.z, top.w, bottom.w}, right[p].z, right[p].w);
        }
      }
    }
#pragma unroll
    for (int first = 0; first < kProducts; first += 4) {
      const int column = channel(first / 4);
      finish(epilogue, epilogue.constants(min(column, Columns - 8)), projected, first, column, Columns);
    }
    outlast_producers();
  }

 private:
  static Stage& stage(int index) {
    extern __shared__ __align__(16) char shared[];
    return reinterpret_cast<Stage*>(shared)[index];
  }
  static int channel(int chunk) { return 32 * chunk + threadIdx.x % 4 * 8; }
  static int sorted(int x) { return uint32_t(x) % kStride.x * kPhase + uint32_t(x) / kStride.x; }
  /// The thread's first position in the tile.
  static Plane seat() {
    const int warp = threadIdx.x / 32;
    return {warp / kWarps.x * kRows, warp % kWarps.x * 8 + int(threadIdx.x % 32 / 4)};
  }

  void place(uint32_t tile) {
    const uint32_t across = (sizes_.output.x + kTile.x - 1) / kTile.x, down = (sizes_.output.y + kTile.y - 1) / kTile.y;
    corner_ = {int(tile / across % down) * kTile.y, int(tile % across) * kTile.x};
    image_ = tile / across / down;
  }

  /// The output's row for one of the thread's, or -1 if it has none.
  int output_row(int row) const {
    const int y = corner_.y + seat().y + row, x = corner_.x + seat().x;
    return y < sizes_.output.y && x < sizes_.output.x ? (image_ * sizes_.output.y + y) * sizes_.output.x + x : -1;
  }

  void fetch(int chunk, Stage& to) const {
    const Plane size = sizes_.input;
    const Plane first{corner_.y * kStride.y - sizes_.padding.y, corner_.x * kStride.x - sizes_.padding.x};
    const T* image = input_ + image_ * size.y * size.x * Config::channels + channel(chunk);
#pragma unroll
    for (uint32_t done = 0; done < kHalo.y * kHalo.x; done += kThreads / 4) {
      const uint32_t position = done + threadIdx.x / 4, row = position / kHalo.x, column = position % kHalo.x;
      const uint32_t y = first.y + row, x = first.x + column;
      const bool exists = y < size.y && x < size.x && channel(chunk) < Config::channels;
      const T* from = exists ? image + (y * size.x + x) * Config::channels : input_;
      if (row < kHalo.y) start_copy(&to[row][sorted(column)][threadIdx.x % 4], from, exists);
    }
  }

  Sums<4> convolve(int chunk, const Stage& halo) const {
    const uint32_t quad = threadIdx.x % 32 / 4;
    const uint32_t diagonal = quad / 2 != threadIdx.x % 4 ? 0 : 0xffffu << quad % 2 * 16;
    const auto* filter = reinterpret_cast<const uint4*>(filter_ + channel(chunk));
    Sums<4> sums;
#pragma unroll(kTaps.x* kTaps.y <= 25 ? kTaps.x : 1)
    for (int tap_x = 0; tap_x < kTaps.x; ++tap_x) {
      const auto line = [&](int row) -> uint4 {
        return halo[seat().y * kStride.y + row][seat().x + sorted(tap_x * kDilation.x)][threadIdx.x % 4];
      };
#pragma unroll
      for (int tap_y = 0; tap_y < kTaps.y; ++tap_y) {
        const uint4 weight = __ldg(filter + (tap_y * kTaps.x + tap_x) * kChunks * 4);
#pragma unroll
        for (int row = 0; row < kHalf; ++row) {
          const uint4 top = line(row * kStride.y + tap_y * kDilation.y);
          const uint4 bottom = line((row + kHalf) * kStride.y + tap_y * kDilation.y);
          multiply_add<T>(sums.values[row][0], top.x, bottom.x, weight.x & diagonal);
          multiply_add<T>(sums.values[row][1], top.y, bottom.y, weight.y & diagonal);
          multiply_add<T>(sums.values[row][2], top.z, bottom.z, weight.z & diagonal);
          multiply_add<T>(sums.values[row][3], top.w, bottom.w, weight.w & diagonal);
        }
      }
    }
    return sums;
  }

  template <typename Activation>
  uint4 activate(const Activation& activation, const typename Activation::Constants& constants, const Sums<4>& sums,
                 int row, int column) const {
    const int position = max(output_row(row), 0);
    float run[8];
    sums.read(run, row);
    activation.store(constants, activation.operands(position, column), position, column, run);
    return pack<T>(run).words[0];
  }

  template <typename Epilogue, int count>
  void finish(const Epilogue& epilogue, const typename Epilogue::Constants& constants, const Sums<count>& sums,
              int first, int column, int columns) const {
    if (column >= columns) return;
    typename Epilogue::Operands operands[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) operands[row] = epilogue.operands(max(output_row(row), 0), column);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float run[8];
      sums.read(run, row, first);
      if (output_row(row) >= 0) epilogue.store(constants, operands[row], output_row(row), column, run);
    }
  }

  const T* input_;
  const T* filter_;
  DepthwiseSizes sizes_;
  int image_ = 0;
  Plane corner_{};
};

}  // namespace kiln
