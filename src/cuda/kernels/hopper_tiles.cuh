// The rows of one tile: how their input is fetched, where wgmma finds it, and which output rows they are.
#pragma once

#include "hopper_async.cuh"
#include "hopper_wgmma.cuh"

namespace kiln::hopper {

/// Consecutive rows of a matrix, or consecutive output positions of a convolution.
template <Config config>
class LinearTile {
 public:
  using Matrix = SharedMatrix<config.line_bytes()>;

  __device__ LinearTile(const Parameters& parameters, int index)
      : first_(index * parameters.tile_height), height_(parameters.tile_height) {
    const Extents& extents = parameters.extents;
    end_ = min(first_ + height_, extents.rows());
    if constexpr (config.fetch == Fetch::Im2col) {
      constexpr Axes stride = config.product.stride;
      const Axes at = extents.output.unravel(unsigned(first_) % extents.output.volume()), padding = extents.padding;
      image_ = unsigned(first_) / extents.output.volume();
      corner_ = {at.z * stride.z - padding.z, at.y * stride.y - padding.y, at.x * stride.x - padding.x};
    }
  }

  __device__ void fetch(uint32_t to, const TensorMap& input, uint32_t first_channel, uint32_t fill,
                        Barrier done) const {
    constexpr Config c = config;
    done.arrive_expecting(height_ * c.step_slices * c.line_bytes());
#pragma unroll
    for (int i = 0; i < c.step_slices; ++i) {
      const uint32_t slice = fill * c.step_slices + i, channel = first_channel + slice / c.taps() * c.slice_depth;
      if constexpr (c.fetch == Fetch::Matrix) {
        copy_box(to + slice_offset(i), input, channel, first_, done);
      } else {
        const Axes tap = c.product.filter.unravel(slice % c.taps()), dilation = c.product.dilation;
        const Axes offset{tap.z * dilation.z, tap.y * dilation.y, tap.x * dilation.x};
        copy_im2col<c.product.rank>(to + slice_offset(i), input, channel, corner_, image_, offset, done);
      }
    }
  }

  __device__ static uint32_t slice_offset(uint32_t slice) { return slice * config.tile_rows * config.line_bytes(); }
  __device__ static uint32_t band_offset(uint32_t band) { return band * 64 * config.line_bytes(); }

  /// The output row of a row of the tile, or -1 if it has none.
  __device__ int output_row(uint32_t row) const { return first_ + int(row) < end_ ? first_ + int(row) : -1; }

 private:
  int first_, height_, end_;
  int image_ = 0;
  Axes corner_;
};

/// A box of output positions. A band is a patch of 8 x 8, so that each group of 8 rows lies on one line of the halo.
template <Config config>
class HaloTile {
 public:
  using Matrix = SharedMatrix<config.line_bytes(), config.halo().x * config.line_bytes()>;

  __device__ HaloTile(const Parameters& parameters, uint32_t index) : extents_(parameters.extents) {
    constexpr Config c = config;
    const Axes boxes = c.boxes(extents_.output), at = boxes.unravel(index % boxes.volume());
    image_ = index / boxes.volume();
    first_ = {at.z * c.box().z, at.y * c.box().y, at.x * c.box().x};
  }

  __device__ void fetch(uint32_t to, const TensorMap& input, uint32_t first_channel, uint32_t fill,
                        Barrier done) const {
    const Axes padding = extents_.padding, corner{first_.z - padding.z, first_.y - padding.y, first_.x - padding.x};
    done.arrive_expecting(config.fill_bytes());
    copy_box(to, input, first_channel + fill * config.slice_depth, corner, image_, done);
  }

  __device__ static uint32_t slice_offset(uint32_t slice) {
    constexpr Product product = config.product;
    const Axes tap = product.filter.unravel(slice);
    return offset({tap.z * product.dilation.z, tap.y * product.dilation.y, tap.x * product.dilation.x});
  }
  __device__ static uint32_t band_offset(uint32_t band) { return offset(patch_corner(band)); }

  __device__ int output_row(uint32_t row) const {
    const Axes patch = patch_corner(row / 64), size = extents_.output;
    const int z = first_.z + patch.z, y = first_.y + patch.y + row / 8 % 8, x = first_.x + patch.x + row % 8;
    const bool inside = image_ < extents_.batch && z < size.z && y < size.y && x < size.x;
    return inside ? ((image_ * size.z + z) * size.y + y) * size.x + x : -1;
  }

 private:
  __device__ static Axes patch_corner(uint32_t band) {
    constexpr Axes patches = config.patches;
    const Axes patch = patches.unravel(band);
    return {patch.z, 8 * patch.y, 8 * patch.x};
  }
  __device__ static uint32_t offset(Axes at) {
    constexpr Axes halo = config.halo();
    return ((at.z * halo.y + at.y) * halo.x + at.x) * config.line_bytes();
  }

  const Extents& extents_;
  int image_;
  Axes first_;
};

template <Config config, bool halo = config.fetch == Fetch::Halo>
struct TileOf {
  using Type = LinearTile<config>;
};
template <Config config>
struct TileOf<config, true> {
  using Type = HaloTile<config>;
};
template <Config config>
using Tile = typename TileOf<config>::Type;

}  // namespace kiln::hopper
