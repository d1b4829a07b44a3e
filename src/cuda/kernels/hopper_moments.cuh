// The statistics of an instance or group norm, gathered by the convolution before it. Each warp adds up the columns of
// its rows of a tile, and their squares, as [tile][warp][power][column]. A second kernel folds those into parts.
#pragma once

#include "hopper_output.cuh"

namespace kiln::hopper {

/// Adds the values of the lanes `distance` apart, and of those nearer down to 4. Each lane keeps half as many at each
/// step, so quad q is left with the q-th eighth of them, at the front.
template <int count, int distance = 16>
__device__ void add_across_quads(float* values) {
  const bool upper = threadIdx.x & distance;
#pragma unroll
  for (int i = 0; i < count / 2; ++i) {
    const float low = values[i], high = values[i + count / 2];
    values[i] = (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, distance);
  }
  if constexpr (distance > 4) add_across_quads<count / 2, distance / 2>(values);
}

/// `results` are the outputs, as they were stored.
template <Config config>
__device__ void store_moments(Sums<config>& results, const Tile<config>& tile, Seat seat, int first_column,
                              float* moments) {
  constexpr int run = config.run(), kept = run / 4, columns = config.product.columns;
#pragma unroll
  for (int chunk = 0; chunk < config.chunks(); ++chunk) {
    float totals[2 * run] = {};
#pragma unroll
    for (int line = 0; line < 2 * config.bands(); ++line) {
      if (!seat.has_rows<config>() || tile.output_row(seat.row<config>(line)) < 0) continue;
#pragma unroll
      for (int i = 0; i < run; ++i) {
        const float value = results.at(line, chunk, i);
        totals[i] += value;
        totals[run + i] += value * value;
      }
    }
    add_across_quads<2 * run>(totals);
    const int column = first_column + seat.column<config>(chunk) + seat.lane / 4 % 4 * kept;
#pragma unroll
    for (int i = 0; i < kept; ++i) {
      if (column + i < columns) moments[(2 * seat.warp + seat.lane / 16) * columns + column + i] = totals[i];
    }
  }
}

}  // namespace kiln::hopper
