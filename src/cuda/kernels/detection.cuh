// Suppress and RoiPool.
#pragma once

#include "ordering.h"
#include "roi_bins.h"
#include "scalar.h"
#include "sequence.cuh"
#include "sort_config.h"

namespace kiln {

/// `kept` starts as the candidates. For each panel in turn, one block decides a group's boxes in it, and then the whole
/// grid strikes out the later boxes that those overlap. `totals` counts what each group has kept.
template <typename T>
struct Suppression {
  const T* boxes;
  bool* kept;
  int64_t* totals;
  int64_t groups, length;
  float threshold;
  int64_t limit;

  ordering::Box box_at(int64_t place) const {
    const auto sides = load<4, false>(boxes + 4 * place, true);
    return {sides[0], sides[1], sides[2], sides[3]};
  }

  void decide(Panel panel) const {
    __shared__ ordering::Box leaders[32];
    __shared__ uint32_t victims[32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int64_t group = blockIdx.x; group < groups; group += gridDim.x) {
      const int64_t end = group * length + min(panel.end, length);
      int64_t total = panel.first == 0 ? 0 : totals[group];
      for (int64_t first = group * length + panel.first; first < end; first += 32) {
        uint32_t alive = __ballot_sync(~0u, first + lane < end && kept[first + lane]);
        if (alive == 0) continue;
        const ordering::Box box = box_at(min(first + lane, end - 1));
        const bool is_hit = ordering::overlaps(box_at(min(first + warp, end - 1)), box, threshold);
        const uint32_t hits = __ballot_sync(~0u, lane > warp && is_hit);
        if (lane == 0) victims[warp] = hits;
        if (warp == 0) leaders[lane] = box;
        __syncthreads();
#pragma unroll
        for (int leader = 0; leader < 32; ++leader) alive &= alive >> leader & 1 ? ~victims[leader] : ~0u;
        if (warp == 0 && first + lane < end) {
          kept[first + lane] = (alive >> lane & 1) && total + __popc(alive & ((1u << lane) - 1)) < limit;
        }
        total += __popc(alive);
        for (int64_t later = first + 32 + threadIdx.x; later < end; later += kSuppressThreads) {
          if (!kept[later]) continue;
          const ordering::Box own = box_at(later);
          bool is_struck = total >= limit;
#pragma unroll 8
          for (int leader = 0; leader < 32; ++leader) {
            is_struck |= (alive >> leader & 1) & ordering::overlaps(leaders[leader], own, threshold);
          }
          if (is_struck) kept[later] = false;
        }
        __syncthreads();
      }
      __syncthreads();
      if (threadIdx.x == 0) totals[group] = total;
    }
  }

  /// A warp for each later box.
  void strike(Panel panel) const {
    const int64_t rest = length - panel.end;
    for (int64_t item = grid_thread() / 32; item < groups * rest; item += grid_threads() / 32) {
      const int64_t group = item / rest, later = group * length + panel.end + item % rest;
      if (!kept[later]) continue;
      const ordering::Box own = box_at(later);
      const bool is_full = totals[group] >= limit;
      bool is_struck = is_full;
#pragma unroll 4
      for (int64_t leader = panel.first + threadIdx.x % 32; leader < (is_full ? 0 : panel.end); leader += 32) {
        const int64_t place = group * length + leader;
        is_struck |= kept[place] & ordering::overlaps(box_at(place), own, threshold);
      }
      if (is_struck) kept[later] = false;
    }
  }
};

/// A thread for `Lanes` channels of a bin. The image is [batch, height, width, channels].
template <int Lanes, bool Averages, int Samples, int BinRows, int BinColumns, typename In, typename Side,
          typename Image, typename Out>
void pool_boxes(const In* input, const Side* boxes, const Image* images, Out* output, int64_t count, int64_t batch,
                int64_t height, int64_t width, int64_t channels, int32_t* status, int32_t step) {
  using T = decltype(widen(In{}));
  const int64_t parts = channels / Lanes;
  for (int64_t item = grid_thread(); item < count * BinRows * BinColumns * parts; item += grid_threads()) {
    const int64_t bin = item / parts, index = bin / (BinRows * BinColumns);
    const int64_t image = checked_index(images[index], batch, true, status, step);
    if (batch == 0) return;
    const In* cells = input + image * height * width * channels + (item - bin * parts) * Lanes;
    const auto box = load<4, false>(boxes + 4 * index, true);
    const roi::Samples<T> rows(box[0], box[2], bin / BinColumns % BinRows, BinRows, Samples, height);
    const roi::Samples<T> columns(box[1], box[3], bin % BinColumns, BinColumns, Samples, width);
    const T share = Averages ? T(1) / T(rows.count * columns.count) : T(1);
    T totals[Lanes] = {};
    bool is_first = true;
    roi::for_each_term(rows, columns, Samples == roi::kWholeCells, [&](int64_t cell, T weight) {
      const auto terms = load<Lanes, false>(cells + cell * channels, true);
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        const T term = weight * share * terms[lane];
        totals[lane] = Averages || is_first ? totals[lane] + term : scalar::maximum(totals[lane], term);
      }
      is_first = false;
    });
    store(output + item * Lanes, totals);
  }
}

}  // namespace kiln
