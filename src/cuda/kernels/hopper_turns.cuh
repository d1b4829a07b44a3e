// Which jobs a cluster takes, and in what order.
//
// A persistent cluster takes every n-th job, which leaves the last round partly idle. In a balanced kernel the fills of
// the last two rounds are dealt evenly instead (Stream-K: Osama et al., 2023). A job that is cut is begun by one
// cluster in its first turn, and finished by the next in its last. That one starts from the other's sums, so the result
// is the same, bit for bit, wherever the cut falls.
#pragma once

#include "hopper_output.cuh"

namespace kiln::hopper {

/// The fills of one job that a team multiplies in one go.
struct Turn {
  uint32_t job, first, end;
};

template <Config config>
class Turns {
  static constexpr uint32_t fills = config.fills(), column_tiles = config.column_tiles(), cluster = config.cluster();

 public:
  __device__ explicit Turns(uint32_t jobs) : jobs_(jobs) {
    if constexpr (config.balanced) {
      constexpr Config c = config;
      if (!c.cuts(jobs, clusters())) return;
      whole_ = jobs / clusters() - 1;
      begin_ = own() * dealt() * fills / clusters();
      end_ = (own() + 1) * dealt() * fills / clusters();
    }
  }

  __device__ bool has(uint32_t turn) const {
    return is_cut() ? turn <= whole_ + (end_ - 1) / fills - begin_ / fills : own() + turn * clusters() < jobs_;
  }

  __device__ Turn operator[](uint32_t turn) const {
    if (!is_cut() || turn - 1 < whole_) return {own() + (turn - is_cut()) * clusters(), 0, fills};
    const uint32_t place = (end_ - 1) / fills - (turn == 0 ? 0 : turn - whole_), start = place * fills;
    return {dealt_job(place), max(begin_, start) - start, min(end_ - start, fills)};
  }

 private:
  __device__ static uint32_t own() { return blockIdx.x / cluster; }
  __device__ static uint32_t clusters() { return gridDim.x / cluster; }
  __device__ bool is_cut() const { return config.balanced && end_ > 0; }
  __device__ uint32_t dealt() const { return jobs_ - whole_ * clusters(); }

  /// Down the columns, so that the clusters that read the same input do so at about the same time.
  __device__ uint32_t dealt_job(uint32_t place) const {
    const uint32_t rows = dealt() / column_tiles, from_end = dealt() - 1 - place;
    return jobs_ - 1 - (from_end < rows * column_tiles ? from_end % rows * column_tiles + from_end / rows : from_end);
  }

  uint32_t jobs_;
  uint32_t whole_ = 0;            // Rounds that are not cut.
  uint32_t begin_ = 0, end_ = 0;  // Among the fills that are dealt.
};

/// Passes a warp's sums to the same warp of the next cluster. Blocks start in the order of their numbers, so the one
/// that is waited for is running.
template <Config config>
class Relay {
  static constexpr int band_vectors = config.tile_columns / 8, vectors = config.bands() * band_vectors;
  static constexpr uint32_t cluster = config.cluster(), warps = config.team_warps();

 public:
  __device__ Relay(const Parameters& parameters, Seat seat) : parameters_(parameters), seat_(seat) {}

  template <class Sum>
  __device__ void pass(const Sums<config, Sum>& sums) const {
    const uint32_t box = (blockIdx.x + cluster) * warps + seat_.warp;
#pragma unroll
    for (int v = 0; v < vectors; ++v) {
      float4 vector;
      memcpy(&vector, sums.bands[v / band_vectors] + v % band_vectors * 4, sizeof vector);
      __stcg(vectors_of(box) + 32 * v, vector);
    }
    __syncwarp();
    if (elected()) asm volatile("st.release.gpu.global.u32 [%0], 1;" ::"l"(parameters_.signals + box) : "memory");
  }

  template <class Sum>
  __device__ void take(Sums<config, Sum>& sums) const {
    const uint32_t box = blockIdx.x * warps + seat_.warp;
    for (uint32_t is_set = 0; is_set == 0;) {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(is_set) : "l"(parameters_.signals + box) : "memory");
    }
    __syncwarp();
    if (elected()) parameters_.signals[box] = 0;
#pragma unroll
    for (int v = 0; v < vectors; ++v) {
      const float4 vector = __ldcg(vectors_of(box) + 32 * v);
      memcpy(sums.bands[v / band_vectors] + v % band_vectors * 4, &vector, sizeof vector);
    }
  }

 private:
  __device__ float4* vectors_of(uint32_t box) const {
    return static_cast<float4*>(parameters_.workspace) + box * vectors * 32 + seat_.lane;
  }

  const Parameters& parameters_;
  Seat seat_;
};

}  // namespace kiln::hopper
