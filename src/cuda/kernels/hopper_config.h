// What the host and the Hopper product kernel agree on. Both compile this file, so it includes nothing.
//
// The kernel computes out[row, column] = sum over taps and channels of input[row at tap, channel] * weight. A matrix
// product is the case of one tap. The sum is cut into slices: `slice_depth` channels of one tap, taps varying fastest.
// In a grouped convolution a tile sums over the channels of the groups that it touches, with zeros between groups.
#pragma once

namespace kiln::hopper {

constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }
constexpr int least(int a, int b) { return a < b ? a : b; }
constexpr int most(int a, int b) { return a < b ? b : a; }
constexpr int pad_to(int a, int b) { return divide_up(a, b) * b; }

/// One number for each spatial axis. A convolution of rank 1 or 2 uses the last ones.
struct Axes {
  int z = 1, y = 1, x = 1;

  constexpr int volume() const { return z * y * x; }
  /// The coordinates of an index into a box of these sizes.
  constexpr Axes unravel(unsigned index) const { return {int(index / x / y), int(index / x % y), int(index % x)}; }
  constexpr bool operator==(const Axes&) const = default;
};

/// The sizes that are known when the kernel is compiled.
struct Product {
  int columns = 0;
  int channels = 0;  ///< The depth of a matrix product.
  int rank = 0;      ///< Spatial axes: 0 for a matrix product.
  Axes filter, stride, dilation;
  int groups = 1;

  constexpr int group_channels() const { return channels / groups; }
  constexpr int group_of(unsigned column) const { return column / (columns / groups); }
  /// How far the last tap lies from the first.
  constexpr Axes reach() const {
    return {(filter.z - 1) * dilation.z, (filter.y - 1) * dilation.y, (filter.x - 1) * dilation.x};
  }
  constexpr bool operator==(const Product&) const = default;
};

/// The sizes that are known when it runs. A matrix product has only a batch: its rows.
struct Extents {
  int batch = 0;
  Axes output;
  Axes padding{0, 0, 0};  ///< Before the first element.

  constexpr int rows() const { return batch * output.volume(); }
};

/// How the input reaches shared memory.
enum class Fetch {
  Matrix,  ///< Consecutive rows.
  Im2col,  ///< Consecutive output positions, gathered again for every tap.
  Halo,    ///< A box of positions with its margin, fetched once and read at an offset by every tap. Stride 1 only.
};

/// Passing a tile's sums to another block takes about as long as multiplying to this depth.
inline constexpr int kRelayDepth = 448;

/// A product, and one way to tile it.
struct Config {
  Product product;
  Fetch fetch = Fetch::Matrix;
  int tile_rows = 64;     ///< 32, or a multiple of 64 * warpgroups.
  int tile_columns = 64;  ///< A multiple of 16.
  Axes
      patches;  ///< Halo: how the tile's patches of 8 x 8 positions are arranged. Warp groups share the outermost axis.
  int slice_depth = 64;  ///< 16, 32 or 64.
  int step_slices = 1;   ///< Slices multiplied between two barriers. Halo: one tap, or a line or plane of them.
  int input_stages = 2;
  int weight_stages = 2;
  int warpgroups = 1;  ///< Warp groups in a team, which share the rows of a tile.
  int teams = 1;      ///< Teams take turns at the tensor cores, so that one's epilogue hides behind another's products.
  int split = 1;      ///< Blocks in a cluster that share the slices of one tile.
  int multicast = 1;  ///< Blocks in a cluster that share the weights of their tiles. Excludes `split`.
  bool persistent = true;  ///< Whether a block takes many tiles. Needed by `teams`; excludes `split`.
  int occupancy = 1;       ///< Blocks for which a multiprocessor must have registers.
  bool balanced = false;   ///< Whether persistent clusters may cut jobs, so that they all end together.

  constexpr bool operator==(const Config&) const = default;

  /// The channels that a tile sums over start at a multiple of 16 bytes.
  constexpr int first_channel(int column_tile) const {
    return product.groups == 1 ? 0 : product.group_of(column_tile * tile_columns) * product.group_channels() / 8 * 8;
  }
  constexpr int tile_channels() const {
    int widest = product.group_channels();
    for (int tile = 0; product.groups > 1 && tile < column_tiles(); ++tile) {
      const int last_group = product.group_of(least((tile + 1) * tile_columns, product.columns) - 1);
      widest = most(widest, (last_group + 1) * product.group_channels() - first_channel(tile));
    }
    return widest;
  }

  // A fill is one stage of input, and a step one stage of weights. The counts are for one tile in one block.
  constexpr int taps() const { return product.filter.volume(); }
  constexpr int summed_slices() const { return divide_up(tile_channels(), slice_depth) * taps(); }  ///< In all blocks.
  constexpr int fill_slices() const { return fetch == Fetch::Halo ? taps() : step_slices; }
  constexpr int fills() const { return divide_up(summed_slices(), fill_slices() * split); }
  constexpr int slices() const { return fills() * fill_slices(); }
  constexpr int steps() const { return slices() / step_slices; }
  /// Whether the weights are loaded once and stay. All tiles of a block then have the same columns.
  constexpr bool resident() const { return weight_stages >= steps(); }

  constexpr bool unrolled() const { return !persistent && slices() * slice_depth / 16 * bands() <= 108; }

  // A band is the 64 rows of one wgmma. A piece is `run` neighbouring columns of one row in each thread of a warp.
  constexpr int bands() const { return divide_up(tile_rows, 64 * warpgroups); }
  constexpr int run() const { return tile_columns % 32 == 0 ? 8 : 4; }
  constexpr int chunks() const { return tile_columns / (4 * run()); }
  constexpr int pieces() const { return tile_rows / 8 * chunks(); }

  constexpr Axes box() const { return {patches.z, 8 * patches.y, 8 * patches.x}; }
  constexpr Axes halo() const {
    const Axes reach = product.reach();
    return {box().z + reach.z, box().y + reach.y, box().x + reach.x};
  }
  constexpr Axes boxes(const Axes& output) const {
    return {divide_up(output.z, box().z), divide_up(output.y, box().y), divide_up(output.x, box().x)};
  }
  constexpr int column_tiles() const { return divide_up(product.columns, tile_columns); }
  constexpr int packed_columns() const { return pad_to(product.columns, 32); }
  constexpr int row_tiles(const Extents& extents) const {
    return fetch == Fetch::Halo ? extents.batch * boxes(extents.output).volume() : divide_up(extents.rows(), tile_rows);
  }
  /// The rows that a tile really has, Halo aside. They are spread evenly, since TMA is slow to fill in missing ones.
  constexpr int tile_height(const Extents& extents) const {
    return divide_up(extents.rows(), pad_to(row_tiles(extents), multicast));
  }
  /// A job is the work of one cluster between two epilogues: a tile, or `multicast` of them one above the other.
  constexpr int jobs(const Extents& extents) const { return divide_up(row_tiles(extents), multicast) * column_tiles(); }

  /// Whether a balanced kernel does: only if the last round would idle for longer than it takes to pass on the sums.
  constexpr bool cuts(unsigned jobs, unsigned clusters) const {
    const unsigned idle = (clusters - jobs % clusters) % clusters, depth = slices() * slice_depth;
    return balanced && jobs > clusters && idle * depth >= clusters * kRelayDepth;
  }
  constexpr int relay_bytes() const { return balanced ? 4 * tile_rows * tile_columns : 0; }  ///< For each block.

  constexpr int cluster() const { return split * multicast; }
  constexpr int team_warps() const { return 4 * warpgroups; }
  constexpr int tile_moments() const { return team_warps() * 2 * product.columns; }  ///< For a row of tiles.
  constexpr int consumer_warps() const { return teams * team_warps(); }
  /// Whether the two producer warps are padded to a warp group, which can hand its registers to the consumers.
  constexpr bool trades_registers() const { return occupancy == 1 && consumer_warps() > 4; }
  constexpr int threads() const { return 32 * (consumer_warps() + (trades_registers() ? 4 : 2)); }
  constexpr int producer_registers() const { return fetch == Fetch::Matrix ? 24 : 40; }
  /// Each of a multiprocessor's four schedulers has 512 registers a lane, and deals them in eights.
  constexpr int launch_registers() const { return 512 / divide_up(threads() / 32 * occupancy, 4) / 8 * 8; }
  constexpr int consumer_registers() const {
    if (!trades_registers()) return launch_registers();
    return (launch_registers() + (launch_registers() - producer_registers()) / (teams * warpgroups)) / 8 * 8;
  }

  // Shared memory holds the input stages, the weight stages, the partial sums and the barriers. A swizzle pattern
  // repeats every 8 lines, so at most every 1024 bytes.
  constexpr int line_bytes() const { return 2 * slice_depth; }
  constexpr int fill_bytes() const {
    return (fetch == Fetch::Halo ? halo().volume() : step_slices * tile_rows) * line_bytes();
  }
  constexpr int input_stage_bytes() const { return pad_to(fill_bytes(), 1024); }
  constexpr int step_bytes() const { return step_slices * tile_columns * line_bytes(); }
  constexpr int piece_bytes() const { return 32 * run() * 4; }
  constexpr int weights_offset() const { return input_stages * input_stage_bytes(); }
  constexpr int partials_offset() const { return weights_offset() + weight_stages * step_bytes(); }
  constexpr int barriers_offset() const {
    return partials_offset() + (split > 1 ? pad_to(pieces(), split) * piece_bytes() : 0);
  }
  constexpr int barriers() const { return 2 * (input_stages + weight_stages) + teams + 1; }
  constexpr int shared_bytes() const {
    const int used = barriers_offset() + 8 * barriers();
    const int read = weights_offset() + (64 - tile_rows) * line_bytes();  // wgmma reads 64 rows even of a lower tile.
    return most(used, read);
  }
};

struct Parameters {
  const char* weights = nullptr;   ///< As `pack_weights` lays them out.
  const char* upcoming = nullptr;  ///< A later kernel's weights, to be brought into the L2 cache.
  void* workspace = nullptr;
  unsigned* signals = nullptr;  ///< Zeros, before and after.
  int upcoming_bytes = 0;
  Extents extents;
  int tile_height = 0;
  int backwards = 0;  ///< Whether to start with the last rows.
  int beside = 0;     ///< See wait_for_producers().
};

}  // namespace kiln::hopper
