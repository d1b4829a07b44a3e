// What the host and the Hopper attention kernel agree on.
#pragma once

#include "hopper_config.h"

namespace kiln::hopper {

/// How a block is arranged. A slab is the features of some tokens that fit in one swizzled line each.
struct AttentionLayout {
  int depth, width;
  int warpgroups;  ///< Each takes a tile of 64 queries.
  int step_keys;   ///< A multiple of 16.
  int stages;      ///< Of keys and of values. At least 2.
  int query_stages;

  constexpr int slab() const { return most(depth, width) <= 32 ? 32 : 64; }
  constexpr int line_bytes() const { return 2 * slab(); }
  constexpr int depth_slabs() const { return divide_up(depth, slab()); }
  constexpr int width_slabs() const { return divide_up(width, slab()); }
  constexpr int tile_bytes() const { return depth_slabs() * 64 * line_bytes(); }
  constexpr int key_bytes() const { return depth_slabs() * step_keys * line_bytes(); }
  constexpr int value_bytes() const { return width_slabs() * step_keys * line_bytes(); }

  // Shared memory holds queries, keys and values, then eight rows of a slab of sums for each warp, then the producer's
  // notes on each job and step, and the barriers.
  constexpr int keys_offset() const { return query_stages * warpgroups * tile_bytes(); }
  constexpr int values_offset() const { return keys_offset() + stages * key_bytes(); }
  constexpr int sums_offset() const { return values_offset() + stages * value_bytes(); }
  constexpr int jobs_offset() const { return sums_offset() + 4 * warpgroups * 8 * (slab() + 8) * 4; }
  constexpr int steps_offset() const { return jobs_offset() + query_stages * 32; }
  constexpr int barriers_offset() const { return steps_offset() + stages * (4 * step_keys + 8); }
  constexpr int shared_bytes() const { return barriers_offset() + 16 * (query_stages + 2 * stages); }

  /// Blocks for which a multiprocessor must have registers.
  constexpr int occupancy() const { return warpgroups == 1 && width_slabs() == 1 && step_keys <= 128 ? 2 : 1; }
  /// Whether the producer warp is padded to a warp group, which can hand its registers to the consumers.
  constexpr bool trades_registers() const { return warpgroups > 1; }
  constexpr int threads() const { return 128 * warpgroups + (trades_registers() ? 128 : 32); }
  constexpr int producer_registers() const { return 32; }
  constexpr int consumer_registers() const {
    return (512 / (warpgroups + 1) / 8 * 8 * (warpgroups + 1) - producer_registers()) / warpgroups / 8 * 8;
  }
};

}  // namespace kiln::hopper
