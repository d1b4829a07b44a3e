#include "cuda/hopper/tilings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <tuple>

#include "base/format.h"

namespace kiln::hopper {
namespace {

constexpr int kLongestBox = 256;  // Along any axis of a tensor map.
constexpr int kMostStages = 12;

/// The driver keeps 1 KB of a multiprocessor's 228 for each block.
constexpr int shared_limit(int occupancy) { return (228 / occupancy - 1) << 10; }

/// How the warps of a block divide a tile.
struct Crew {
  int tile_rows, warpgroups, teams;
  bool persistent;
};

constexpr std::array<Crew, 11> kCrews{{{32, 1, 1, false},
                                       {64, 1, 1, false},
                                       {128, 2, 1, false},
                                       {192, 3, 1, false},
                                       {256, 2, 1, false},
                                       {64, 1, 2, true},
                                       {64, 1, 3, true},
                                       {128, 1, 2, true},
                                       {128, 1, 3, true},
                                       {192, 1, 2, true},
                                       {256, 1, 2, true}}};
constexpr std::array<Axes, 6> kPatches{{{1, 1, 1}, {1, 1, 2}, {1, 2, 1}, {2, 1, 1}, {1, 2, 2}, {4, 1, 1}}};

/// Each of `configs` with each of `values` for one member.
template <typename T>
std::vector<Config> vary(const std::vector<Config>& configs, T Config::* member, const std::set<T>& values) {
  std::vector<Config> varied;
  for (const Config& config : configs) {
    for (const T& value : values) varied.emplace_back(config).*member = value;
  }
  return varied;
}

/// The ways to cut the rows into tiles.
std::vector<Config> row_tilings(const Product& product) {
  std::vector<Config> configs;
  for (const Crew& crew : kCrews) {
    Config config{.product = product, .fetch = product.rank == 0 ? Fetch::Matrix : Fetch::Im2col};
    config.tile_rows = crew.tile_rows;
    config.warpgroups = crew.warpgroups;
    config.teams = crew.teams;
    config.persistent = crew.persistent;
    configs.push_back(config);
    if (product.stride != Axes{} || product.filter == Axes{}) continue;
    config.fetch = Fetch::Halo;
    for (const Axes& patches : kPatches) {
      config.patches = patches;
      const Axes halo = config.halo();
      const bool fits = std::max({halo.z, halo.y, halo.x}) <= kLongestBox;
      if (fits && config.box().volume() == config.tile_rows) configs.push_back(config);
    }
  }
  return configs;
}

/// Whether a smaller tile, with stores as wide, would need no more tiles.
bool is_oversized(const Config& c, const Extents& extents) {
  const int narrower = c.tile_columns - (c.run() == 8 && c.tile_columns > 32 ? 32 : 16);
  const bool too_wide = narrower > 0 && narrower * c.column_tiles() >= c.product.columns;
  const bool too_high = c.fetch != Fetch::Halo && c.tile_rows > 32 && 2 * c.tile_height(extents) <= c.tile_rows;
  return too_wide || too_high;
}

bool is_sensible(const Config& c) {
  // ptxas wants each wgmma to fit the registers that the kernel starts with.
  if (c.tile_columns / 2 + 32 > c.launch_registers()) return false;
  const int spare_registers = c.consumer_registers() - c.bands() * c.tile_columns / 2;
  const bool is_alone = c.split == 1 && c.occupancy == 1;
  // Sharing the weights pays only where a large tile's operands queue at the multiprocessor's port.
  const bool may_multicast = (c.fetch == Fetch::Matrix || c.persistent) && is_alone && c.tile_columns >= 128;
  return spare_registers >= (c.fetch == Fetch::Halo ? 56 : 40) && (c.multicast == 1 || may_multicast) &&
         (is_alone || !c.persistent) && (c.persistent || !c.balanced);
}

/// Gives the rings as many stages as fit, or says that too few do. A stage is handed back only when the next is full.
bool fit_rings(Config& c, bool resident) {
  const auto fits = [&] { return c.shared_bytes() <= shared_limit(c.occupancy); };
  const int most_inputs = c.persistent ? kMostStages : std::min(c.fills(), kMostStages);
  c.input_stages = std::min(most_inputs, 2);
  c.weight_stages = resident ? c.steps() : std::min(c.steps(), 2);
  if (!fits()) return false;
  const auto grow = [&](int& stages, int most) {
    if (stages >= most) return false;
    ++stages;
    if (fits()) return true;
    --stages;
    return false;
  };
  const auto grow_inputs = [&] { return grow(c.input_stages, most_inputs); };
  const auto grow_weights = [&] { return grow(c.weight_stages, std::min(c.steps(), kMostStages)); };
  // The ring that looks fewer slices ahead grows first.
  const auto inputs_lag = [&] {
    return (c.input_stages - 1) * c.fill_slices() <= (c.weight_stages - 1) * c.step_slices;
  };
  while (inputs_lag() ? grow_inputs() || grow_weights() : grow_weights() || grow_inputs()) {
  }
  return true;
}

struct Estimate {
  Config config;
  double cycles = INFINITY;
};

Estimate best_pipeline(const Config& tiling, const Workload& workload) {
  const Axes filter = tiling.product.filter;
  const bool is_halo = tiling.fetch == Fetch::Halo;
  const int channels = tiling.tile_channels();
  // A halo of half the depth leaves room for more stages.
  const int widest = channels <= 16 ? 16 : channels <= 32 ? 32 : 64;
  const std::set<int> depths{widest, is_halo || channels % 64 != 0 ? std::min(widest, 32) : widest};
  std::set<int> step_slices = is_halo ? std::set{filter.x, filter.y * filter.x, filter.volume()} : std::set{1, 2, 3};
  std::erase_if(step_slices, [](int count) { return count > 16; });  // A step is unrolled.
  if (is_halo) step_slices.insert(1);

  Estimate best;
  for (Config config : vary(vary({tiling}, &Config::slice_depth, depths), &Config::step_slices, step_slices)) {
    for (const bool resident : {true, false}) {
      const bool must_stream = config.persistent && (config.multicast > 1 || config.balanced);
      if (!fit_rings(config, resident) || (must_stream && config.resident())) continue;
      const double cycles = estimate_cycles(config, workload);
      if (cycles < best.cycles) best = {config, cycles};
    }
  }
  return best;
}

/// Balancing is for a last round that would idle, as it may whenever the rows depend on data. On average that
/// is half a round, and only deep products gain more than the balanced kernel costs.
bool suits_rows(const Config& c, const Workload& workload) {
  const bool is_deep = c.slices() * c.slice_depth >= 4 * kRelayDepth;
  if (workload.rows_vary) return c.balanced == (is_deep && c.persistent && !c.resident());
  return !c.balanced || c.cuts(c.jobs(workload.extents), workload.multiprocessors / c.cluster());
}

auto traits_of(const Config& c) {
  return std::tuple(c.fetch, c.tile_rows, c.tile_columns, c.persistent, c.split, c.multicast, c.occupancy, c.balanced);
}

}  // namespace

std::vector<Config> list_tilings(const Workload& workload) {
  std::vector<Config> tilings = row_tilings(workload.product);
  tilings = vary(tilings, &Config::tile_columns, {16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256});
  tilings = vary(vary(tilings, &Config::split, {1, 2, 3, 4, 8}), &Config::multicast, {1, 2});
  std::vector<Estimate> estimates;
  for (const Config& tiling : vary(vary(tilings, &Config::occupancy, {1, 2}), &Config::balanced, {false, true})) {
    if (!is_sensible(tiling) || is_oversized(tiling, workload.extents)) continue;
    if (tiling.product.groups > 1 && tiling.tile_channels() > 2 * std::max(tiling.product.group_channels(), 32))
      continue;
    if (workload.needs_wide_runs && tiling.run() < 8) continue;
    if (tiling.persistent && tiling.jobs(workload.extents) * tiling.cluster() <= workload.multiprocessors) continue;
    const Estimate estimate = best_pipeline(tiling, workload);
    // With room for two blocks anyway, occupancy 2 is the same kernel.
    const bool is_twin = !tiling.persistent && tiling.warpgroups == 1 && tiling.cluster() == tiling.split &&
                         tiling.occupancy == 1 && estimate.config.shared_bytes() <= shared_limit(2);
    if (std::isfinite(estimate.cycles) && !is_twin && suits_rows(estimate.config, workload))
      estimates.push_back(estimate);
  }
  std::ranges::stable_sort(estimates, {}, &Estimate::cycles);
  // Variants that differ only in the number of teams or the shape of the box run much alike.
  tilings.clear();
  for (const auto& [config, cycles] : estimates) {
    if (!std::ranges::contains(tilings, traits_of(config), traits_of)) tilings.push_back(config);
  }
  return tilings;
}

std::string name_of(const Config& c) {
  const Axes box = c.box();
  std::string name = c.fetch == Fetch::Halo
                         ? format("halo:{}x{}x{}", box.z, box.y, box.x)
                         : format("{}:{}", c.fetch == Fetch::Matrix ? "matrix" : "im2col", c.tile_rows);
  name += format("x{}", c.tile_columns);
  if (c.teams > 1) name += format(":teams{}", c.teams);
  if (c.split > 1) name += format(":split{}", c.split);
  if (c.multicast > 1) name += ":multicast";
  if (c.balanced) name += ":balanced";
  return name + (c.occupancy > 1 ? ":half" : ":whole");
}

}  // namespace kiln::hopper
