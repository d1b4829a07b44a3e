#include "cuda/hopper/weights.h"

#include <algorithm>
#include <vector>

#include "base/format.h"

namespace kiln::hopper {
namespace {

constexpr int kUnit = 8;  // Swizzling moves units of 16 bytes.
constexpr int kWidestTile = 256;

// wgmma deals pairs of columns to four threads in turn. This is the place that gives each thread runs of neighbours.
int place_of(int column, int run) {
  const int within = column % (4 * run), thread = within / run, element = within % run;
  return column - within + element / 2 * 8 + thread * 2 + element % 2;
}

// Within a line of `units`, a unit's number is XORed with that of the 128 bytes in which it lies.
size_t swizzle(size_t unit, int units) { return unit ^ (unit / 8 & (units - 1)); }

}  // namespace

std::string layout_of(const Config& c) {
  return format("{} {} {}", c.slice_depth, c.run(), c.product.groups > 1 ? c.tile_columns : 0);
}

int64_t packed_elements(const Config& c) {
  return (int64_t{c.summed_slices()} * c.packed_columns() + kWidestTile) * c.slice_depth;
}

void pack_weights(const Config& config, const Weights& weights, uint16_t* packed) {
  std::fill_n(packed, packed_elements(config), 0);
  const Product& product = config.product;
  const int taps = config.taps(), units = config.slice_depth / kUnit, depth = product.group_channels();
  const int tile_channels = config.tile_channels();
  struct Column {
    int place;
    int first_channel;  // Of its group, among those of its tile.
  };
  std::vector<Column> columns(product.columns);
  for (int column = 0; column < product.columns; ++column) {
    columns[column] = {place_of(column, config.run()),
                       product.group_of(column) * depth - config.first_channel(column / config.tile_columns)};
  }
  for (int tap = 0; tap < taps; ++tap) {
    for (int unit = 0; unit * kUnit < tile_channels; ++unit) {
      const size_t first_line = (size_t(unit / units) * taps + tap) * config.packed_columns();
      const uint16_t* from = weights.data + int64_t{tap} * depth * weights.depth_stride;
      for (const auto [place, first_channel] : columns) {
        uint16_t* to = packed + swizzle((first_line + place) * units + (unit & (units - 1)), units) * kUnit;
        const int first = unit * kUnit - first_channel;
        for (int i = std::max(0, -first); i < std::min(kUnit, depth - first); ++i)
          to[i] = from[(first + i) * weights.depth_stride];
        from += weights.column_stride;
      }
    }
  }
}

}  // namespace kiln::hopper
