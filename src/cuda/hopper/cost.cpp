// The constants were measured on an H200, in chains of dependent launches with cold weights.
#include "cuda/hopper/cost.h"

#include <algorithm>
#include <cmath>

#include "cuda/hopper/launch.h"

namespace kiln::hopper {
namespace {

constexpr double kLaunch = 1900;       // The gap between kernels, and the first fetch.
constexpr double kLateLaunch = 900;    // More, if a block cannot start beside one of the previous kernel.
constexpr double kRoundTrip = 700;     // From handing a buffer back until it is full again.
constexpr double kLineCycles = 2.1;    // TMA fetches a line of any width in this time.
constexpr double kPortBytes = 62;      // A cycle, into one multiprocessor.
constexpr double kMemoryBytes = 2100;  // A cycle, to and from device memory.
constexpr double kExchange = 500;      // Partial sums cross a cluster in this time,
constexpr double kExchangeBytes = 20;  // and at this many bytes a cycle.

/// What one tile asks of each unit of a multiprocessor.
struct TileCost {
  double products, input, weights, epilogue;
};

TileCost cost_of_tile(const Config& c, const Workload& workload) {
  // A narrow wgmma is limited by reading its operands from shared memory.
  const double wgmma = std::max({c.tile_columns / 2.0, 16 + c.tile_columns / 4.0, 22.0});
  // The last wgmma of a step hide a part of the work between steps, and a second warp group half of the rest.
  const double between_steps = c.unrolled() ? 50 : std::max(20.0, (c.fetch == Fetch::Halo ? 250 : 150) - 2 * wgmma);
  const double barriers = between_steps / std::min(c.warpgroups, 2);
  const double wgmmas = c.slices() * c.slice_depth / 16.0 * c.bands() * c.warpgroups;
  const double lines =
      c.fetch == Fetch::Halo ? c.fills() * c.halo().volume() : c.slices() * c.tile_height(workload.extents);
  const double elements = std::max(c.tile_rows, 64) * c.tile_columns / 128.0 / c.split;
  return {wgmmas * wgmma + c.steps() * barriers, kLineCycles * lines,
          c.steps() * c.step_bytes() / kPortBytes * (c.multicast > 1 ? 0.9 : 1),
          elements * (1.2 * workload.epilogue_instructions + 8 * workload.epilogue_bytes / c.run())};
}

/// The time that a ring's latency imposes on `items`. One stage is always being read, and the one before it is held a
/// little longer.
double ring_cycles(int items, int stages, double item_cycles) {
  return (kRoundTrip + item_cycles) * std::max(items, 0) / std::max(stages - 1.4, 0.6);
}

double single_tile_cycles(const Config& c, const TileCost& tile, const Workload& workload) {
  // Clusters do not span groups of multiprocessors, whose sizes differ, so large ones leave some unused.
  const int usable = workload.multiprocessors * (c.cluster() <= 2 ? 100 : c.cluster() <= 4 ? 85 : 73) / 100;
  const int waves = divide_up(c.jobs(workload.extents) * c.cluster(), usable);
  // Weights that come before the wait still compete with the previous kernel's input.
  const double early = (c.occupancy > 1 ? 0.7 : 0.4) * c.weight_stages / c.steps() * tile.weights;
  const double first_fill = tile.input / c.fills();
  const double rings = std::max(ring_cycles(c.fills() - c.input_stages, c.input_stages, first_fill),
                                ring_cycles(c.steps() - c.weight_stages, c.weight_stages, tile.weights / c.steps()));
  const double busy =
      std::max(first_fill + tile.products, tile.input + tile.weights - early + tile.products / c.fills());
  const double exchange =
      c.split == 1 ? 0 : kExchange + c.pieces() * c.piece_bytes() * (c.split - 1.0) / c.split / kExchangeBytes;
  const double first = std::max(busy, rings + kRoundTrip / 2) + 0.2 * rings + exchange + tile.epilogue;
  return first + (waves - 1) *
                     (c.occupancy > 1 ? std::max(0.8 * (first + early), 1.1 * tile.products) : first + early + kLaunch);
}

double persistent_cycles(const Config& c, const TileCost& tile, const Workload& workload) {
  const int blocks = grid_size(c, workload.extents, workload.multiprocessors);
  const int jobs = c.jobs(workload.extents), clusters = blocks / c.cluster();
  const double turns = c.cuts(jobs, clusters) ? 1.0 * jobs / clusters + 1.0 * kRelayDepth / (c.slices() * c.slice_depth)
                                              : divide_up(jobs, clusters) * divide_up(blocks, workload.multiprocessors);
  const double fetching = tile.input + (c.resident() ? 0 : tile.weights);
  const double rings = std::max(ring_cycles(c.fills(), c.input_stages, tile.input / c.fills()),
                                c.resident() ? 0 : ring_cycles(c.steps(), c.weight_stages, tile.weights / c.steps()));
  // Units that are nearly as busy as the busiest get in its way.
  const double loop = std::pow(std::pow(tile.products, 8) + std::pow(fetching, 8) + std::pow(rings, 8), 1 / 8.0);
  const double turn = std::max({loop, tile.epilogue, (loop + 1.5 * tile.epilogue + 300) / c.teams});
  return (turns - 1) * turn + std::max(loop, tile.input + 0.7 * tile.weights) + tile.input / c.fills() +
         1.5 * tile.epilogue;
}

}  // namespace

double estimate_cycles(const Config& config, const Workload& workload) {
  const Product& product = workload.product;
  const TileCost tile = cost_of_tile(config, workload);
  const double computing =
      config.persistent ? persistent_cycles(config, tile, workload) : single_tile_cycles(config, tile, workload);
  const double row_bytes = 2.0 * product.channels + workload.epilogue_bytes * product.columns;
  const double memory = workload.extents.rows() * row_bytes / kMemoryBytes;
  const double start = kLaunch + (config.occupancy > 1 ? 0 : kLateLaunch);
  return start + std::max(computing, memory) + 0.2 * std::min(computing, memory);
}

}  // namespace kiln::hopper
