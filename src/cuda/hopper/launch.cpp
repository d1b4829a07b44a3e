#include "cuda/hopper/launch.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "cuda/driver.h"

namespace kiln::hopper {
namespace {

std::array<int, 3> innermost_first(const Axes& axes) { return {axes.x, axes.y, axes.z}; }

std::string source_of(const Axes& axes) { return format("{{{}, {}, {}}}", axes.z, axes.y, axes.x); }

/// Where the first and the last window may start, relative to the first and the last position of the input.
struct Corners {
  std::array<int, 3> first, last;
};

Corners corners_of(const Product& product, const Input& input) {
  const Axes before = input.padding_before, after = input.padding_after, reach = product.reach();
  return {{-before.x, -before.y, -before.z}, {after.x - reach.x, after.y - reach.y, after.z - reach.z}};
}

CUtensorMapSwizzle swizzle_of(const Config& config) {
  switch (config.line_bytes()) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    default: return CU_TENSOR_MAP_SWIZZLE_128B;
  }
}

}  // namespace

Extents extents_of(const Product& product, const Input& input) {
  const auto along = [&](int Axes::* axis) {
    const int padded = input.padding_before.*axis + input.size.*axis + input.padding_after.*axis;
    return divide_up(padded - product.reach().*axis, product.stride.*axis);
  };
  return {input.batch, {along(&Axes::z), along(&Axes::y), along(&Axes::x)}, input.padding_before};
}

std::string source_of(const Config& c) {
  const Product& p = c.product;
  return format(
      "{{.product = {{.columns = {}, .channels = {}, .rank = {}, .filter = {}, .stride = {}, .dilation = {},\n"
      "  .groups = {}}},\n"
      "  .fetch = hopper::Fetch::{}, .tile_rows = {}, .tile_columns = {}, .patches = {}, .slice_depth = {},\n"
      "  .step_slices = {}, .input_stages = {}, .weight_stages = {}, .warpgroups = {}, .teams = {}, .split = {},\n"
      "  .multicast = {}, .persistent = {}, .occupancy = {}, .balanced = {}}}",
      p.columns, p.channels, p.rank, source_of(p.filter), source_of(p.stride), source_of(p.dilation), p.groups,
      std::array{"Matrix", "Im2col", "Halo"}[int(c.fetch)], c.tile_rows, c.tile_columns, source_of(c.patches),
      c.slice_depth, c.step_slices, c.input_stages, c.weight_stages, c.warpgroups, c.teams, c.split, c.multicast,
      c.persistent, c.occupancy, c.balanced);
}

int grid_size(const Config& config, const Extents& extents, int multiprocessors) {
  const int jobs = config.jobs(extents);
  if (!config.persistent) return jobs * config.cluster();
  const int multiple = config.resident() ? config.column_tiles() : 1;
  return std::min(jobs, std::max(multiprocessors / config.cluster() / multiple, 1) * multiple) * config.cluster();
}

bool can_fetch(const Config& config, const Input& input) {
  const Product& product = config.product;
  if (input.batch * input.size.volume() == 0 || input.pitch < product.channels || input.pitch % 8 != 0) return false;
  if (config.fetch != Fetch::Im2col) return true;
  // A tensor map has 16 bits for each corner, and an instruction as many for a tap, to share among the axes.
  const int span = 1 << 16 / product.rank;
  const Corners corners = corners_of(product, input);
  const auto fits = [&](int corner) { return -span / 2 <= corner && corner < span / 2; };
  return std::ranges::all_of(corners.first, fits) && std::ranges::all_of(corners.last, fits) &&
         std::ranges::max(innermost_first(product.reach())) < span &&
         std::ranges::max(innermost_first(product.stride)) <= 8;
}

CUtensorMap tensor_map_of(const Config& config, const Input& input, int height, void* address) {
  const Product& product = config.product;
  const int axes = config.fetch == Fetch::Matrix ? 0 : config.fetch == Fetch::Halo ? 3 : product.rank;
  std::array<cuuint64_t, 5> sizes{cuuint64_t(product.channels)}, strides{cuuint64_t(input.pitch) * 2};
  std::array<cuuint32_t, 5> box{cuuint32_t(config.slice_depth)}, steps{1, 1, 1, 1, 1};
  for (int i = 0; i < axes; ++i) {
    sizes[i + 1] = innermost_first(input.size)[i];
    strides[i + 1] = strides[i] * sizes[i + 1];
    box[i + 1] = innermost_first(config.halo())[i];
    steps[i + 1] = innermost_first(product.stride)[i];
  }
  sizes[axes + 1] = input.batch;
  box[axes + 1] = config.fetch == Fetch::Matrix ? height : 1;

  CUtensorMap map;
  if (config.fetch == Fetch::Im2col) {
    const Corners corners = corners_of(product, input);
    KILN_CUDA(cuTensorMapEncodeIm2col, &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, axes + 2, address, sizes.data(),
              strides.data(), corners.first.data(), corners.last.data(), config.slice_depth, height, steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(config), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    KILN_CUDA(cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, axes + 2, address, sizes.data(),
              strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(config),
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  return map;
}

}  // namespace kiln::hopper
