#include "eval/selection.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "base/ordering.h"
#include "base/roi_bins.h"
#include "base/scalar.h"
#include "eval/movement.h"

namespace kiln {
namespace {

constexpr size_t kFewEntries = 32;

template <typename Key>
using Entries = std::vector<ordering::Entry<Key>>;

/// For entries in order of position. A byte that all keys share costs no pass.
template <typename Key>
void radix_sort(Entries<Key>& entries) {
  std::array<std::array<unsigned, 256>, sizeof(Key)> places{};
  const auto digit = [](const auto& entry, size_t byte) { return static_cast<uint8_t>(entry.key >> 8 * byte); };
  for (const auto& entry : entries) {
    for (size_t byte = 0; byte < sizeof(Key); ++byte) ++places[byte][digit(entry, byte)];
  }
  Entries<Key> moved(entries.size());
  for (size_t byte = 0; byte < sizeof(Key); ++byte) {
    if (places[byte][digit(entries.front(), byte)] == entries.size()) continue;
    std::exclusive_scan(places[byte].begin(), places[byte].end(), places[byte].begin(), 0U);
    for (const auto& entry : entries) moved[places[byte][digit(entry, byte)]++] = entry;
    entries.swap(moved);
  }
}

/// Gathers entries of a row among which are its first `count`. Only those that beat the worst of the best so far are
/// taken, so most elements cost one comparison. A few are kept in order, and more are thinned whenever they double.
template <bool Descending, typename T>
void gather_best(std::span<const T> row, size_t count, Entries<ordering::KeyOf<T>>& entries) {
  const bool is_ordered = count <= kFewEntries;
  const size_t room = is_ordered ? count + 1 : 2 * count;
  T bound{};
  for (size_t position = 0; position < row.size(); ++position) {
    if (position >= room) {
      const auto may_beat = [bound](T x) { return !(Descending ? x <= bound : x >= bound); };
      position = std::find_if(row.begin() + position, row.end(), may_beat) - row.begin();
      if (position == row.size()) break;
    }
    const ordering::Entry<ordering::KeyOf<T>> entry{ordering::sort_key(row[position], Descending),
                                                    static_cast<unsigned>(position)};
    size_t place = entries.size();
    entries.emplace_back();
    for (; is_ordered && place > 0 && entry.key < entries[place - 1].key; --place) entries[place] = entries[place - 1];
    entries[place] = entry;
    if (entries.size() < room) continue;
    if (!is_ordered) std::nth_element(entries.begin(), entries.begin() + count - 1, entries.end());
    entries.resize(count);
    bound = row[entries.back().position];
  }
}

template <typename T>
void sort_rows(const Tensor& x, bool descending, const Tensor& result, int64_t first, int64_t end) {
  constexpr size_t kFewestForRadix = 128, kSmallShare = 32;
  const size_t length = x.shape()[1], count = result.shape()[1];
  Entries<ordering::KeyOf<T>> entries;
  for (int64_t index = first; index < end && count > 0; ++index) {
    const std::span<const T> row(x.data<T>() + index * length, length);
    const bool selects = count <= kFewEntries || count * kSmallShare <= length;
    entries.resize(selects ? 0 : length);
    for (unsigned position = 0; position < entries.size(); ++position) {
      entries[position] = {ordering::sort_key(row[position], descending), position};
    }
    if (selects) (descending ? gather_best<true, T> : gather_best<false, T>)(row, count, entries);
    selects || length < kFewestForRadix ? std::sort(entries.begin(), entries.end()) : radix_sort(entries);
    for (size_t place = 0; place < count; ++place)
      result.data<int64_t>()[index * count + place] = entries[place].position;
  }
}

/// Boxes with an array for each side, so that one box is compared with several at once. Empty ones overlap nothing.
struct BoxBatch {
  static constexpr int kSize = 16;
  std::array<float, kSize> top, left, bottom, right;

  bool overlaps(const ordering::Box& box, float threshold) const {
    // Most pairs lie apart, which comparisons alone show.
    static constexpr std::array<unsigned, kSize> kBits{1,       1 << 1,  1 << 2,  1 << 3, 1 << 4,  1 << 5,
                                                       1 << 6,  1 << 7,  1 << 8,  1 << 9, 1 << 10, 1 << 11,
                                                       1 << 12, 1 << 13, 1 << 14, 1 << 15};
    unsigned near = 0;
    for (int lane = 0; lane < kSize; ++lane) {
      const unsigned meets =
          (top[lane] < box.bottom) & (box.top < bottom[lane]) & (left[lane] < box.right) & (box.left < right[lane]);
      near |= -meets & kBits[lane];
    }
    for (; near != 0; near &= near - 1) {
      const int lane = std::countr_zero(near);
      if (ordering::overlaps(box, {top[lane], left[lane], bottom[lane], right[lane]}, threshold)) return true;
    }
    return false;
  }
};

void suppress(std::span<const Tensor> inputs, const Tensor& result, int64_t group) {
  const int64_t length = result.shape()[1], limit = inputs[3].integer(0);
  const auto threshold = static_cast<float>(inputs[2].real(0));
  std::vector<BoxBatch> kept;
  int64_t count = 0;
  for (int64_t index = group * length; index < (group + 1) * length; ++index) {
    const ordering::Box box = inputs[0].data<ordering::Box>()[index];
    const auto is_in_the_way = [&](const BoxBatch& batch) { return batch.overlaps(box, threshold); };
    const bool keeps = count < limit && inputs[1].data<bool>()[index] && std::ranges::none_of(kept, is_in_the_way);
    result.data<bool>()[index] = keeps;
    if (!keeps) continue;
    const int64_t lane = count++ % BoxBatch::kSize;
    BoxBatch& batch = lane == 0 ? kept.emplace_back() : kept.back();
    batch.top[lane] = box.top;
    batch.left[lane] = box.left;
    batch.bottom[lane] = box.bottom;
    batch.right[lane] = box.right;
  }
}

template <typename T>
void pool_box(const Node& node, std::span<const Tensor> inputs, const Tensor& result, int64_t index) {
  const Integers &image = inputs[0].shape(), &bins = result.shape();
  const int64_t channels = image[3];
  const auto samples = static_cast<int>(node.attributes().integer("samples"));
  const bool averages = node.attributes().op("combine") == Op::Add;
  const T* cells =
      inputs[0].data<T>() + checked_index(node, inputs[2].integer(index), image[0]) * image[1] * image[2] * channels;
  const T* box = inputs[1].data<T>() + index * 4;
  for (int64_t bin = 0; bin < bins[1] * bins[2]; ++bin) {
    const roi::Samples<T> rows(box[0], box[2], bin / bins[2], bins[1], samples, image[1]);
    const roi::Samples<T> columns(box[1], box[3], bin % bins[2], bins[2], samples, image[2]);
    T* totals = result.data<T>() + (index * bins[1] * bins[2] + bin) * channels;
    std::fill_n(totals, channels, T(0));
    bool is_first = true;
    roi::for_each_term(rows, columns, samples == roi::kWholeCells, [&](int64_t cell, T weight) {
      const T* terms = cells + cell * channels;
      if (averages) weight /= static_cast<T>(rows.count * columns.count);
      if (std::exchange(is_first, false) || averages) {
#pragma omp simd
        for (int64_t channel = 0; channel < channels; ++channel) totals[channel] += weight * terms[channel];
        return;
      }
#pragma omp simd
      for (int64_t channel = 0; channel < channels; ++channel) {
        totals[channel] = scalar::maximum(totals[channel], weight * terms[channel]);
      }
    });
  }
}

}  // namespace

void select_into(const Node& node, std::span<const Tensor> inputs, const Tensor& result, int64_t first, int64_t end) {
  if (node.op() == Op::Sort) {
    return dispatch(inputs[0].dtype(), [&]<typename T>(T) {
      if constexpr (std::is_arithmetic_v<T>) {
        sort_rows<T>(inputs[0], node.attributes().integer("descending") != 0, result, first, end);
      }
    });
  }
  for (int64_t index = first; index < end; ++index) {
    if (node.op() == Op::Suppress) {
      suppress(inputs, result, index);
    } else {
      (result.dtype() == DType::F32 ? pool_box<float> : pool_box<double>)(node, inputs, result, index);
    }
  }
}

}  // namespace kiln
