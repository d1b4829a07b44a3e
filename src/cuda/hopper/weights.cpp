#include "cuda/hopper/weights.h"

#include <algorithm>
#include <vector>

namespace kiln::hopper {
namespace {

constexpr int kUnit = 8;  // Swizzling moves units of 16 bytes.

// wgmma deals pairs of columns to four threads in turn. This is the place that gives each thread runs of neighbours.
int place_of(int column, int run) {
  const int within = column % (4 * run), thread = within / run, element = within % run;
  return column - within + element / 2 * 8 + thread * 2 + element % 2;
}

// Within a line of `units`, a unit's number is XORed with that of the 128 bytes in which it lies.
size_t swizzle(size_t unit, int units) { return unit ^ (unit / 8 & (units - 1)); }

}  // namespace

WeightLayout::WeightLayout(const Config& config)
    : slices(config.slices() * config.split),
      columns(config.column_tiles() * config.tile_columns),
      slice_depth(config.slice_depth),
      run(config.run()) {}

void pack_weights(const Product& product, const Weights& weights, const WeightLayout& layout, uint16_t* packed) {
  std::fill_n(packed, layout.elements(), 0);
  const int taps = product.filter.volume(), units = layout.slice_depth / kUnit;
  std::vector<int> places(product.columns);
  for (int column = 0; column < product.columns; ++column) places[column] = place_of(column, layout.run);
  for (int tap = 0; tap < taps; ++tap) {
    for (int unit = 0; unit * kUnit < product.channels; ++unit) {
      const size_t first_line = (size_t(unit / units) * taps + tap) * layout.columns;
      const int count = std::min(kUnit, product.channels - unit * kUnit);
      const uint16_t* from = weights.data + (int64_t{tap} * product.channels + unit * kUnit) * weights.depth_stride;
      for (const int place : places) {
        uint16_t* to = packed + swizzle((first_line + place) * units + (unit & (units - 1)), units) * kUnit;
        for (int i = 0; i < count; ++i) to[i] = from[i * weights.depth_stride];
        from += weights.column_stride;
      }
    }
  }
}

}  // namespace kiln::hopper
