#include "cpu/paired.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "cpu/epilogue.h"
#include "cpu/rows.h"
#include "cpu/simd/paired.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

/// The power of two nearest to the root of a mean square, or zero for zero.
float scale_for(double mean_square) {
  return mean_square > 0 ? static_cast<float>(std::exp2(std::round(std::log2(mean_square) / 2))) : 0;
}

float inverse_of(float scale) { return scale == 0 ? 0 : 1 / scale; }

/// Some rows of the weights, as diag(factors) * balanced * diag(scales).
class Slab {
 public:
  Slab(int64_t first, int64_t depth, int64_t columns)
      : first_(first), depth_(depth), columns_(columns), factors_(depth), scales_(columns) {}

  int64_t first() const { return first_; }
  int64_t depth() const { return depth_; }
  int64_t steps() const { return ceil_divide(depth_, 3); }
  const float* factors() const { return factors_.data(); }
  const float* panel(int64_t index) const { return panels_.get() + index * panel_size(); }

  /// Finds the scales, and says whether the balanced weights are dense. A paired sum errs in proportion to all of its
  /// row, and a plain sum only to the elements that meet weights of some size: the two agree only for dense weights.
  bool balance(const float* weights) {
    constexpr float kNegligible = 0x1p-8F;
    constexpr float kLargestScale = 0x1p40F;
    std::minstd_rand signs;  // Keep a0 a1 from adding up where the activations are all positive.
    std::vector<float> squares(columns_);
    int64_t live_rows = 0;
    for (int64_t k = 0; k < depth_; ++k) {
      const float* row = weights + (first_ + k) * columns_;
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t column = 0; column < columns_; ++column) sum += row[column] * row[column];
      const bool is_zero = sum == 0 && std::all_of(row, row + columns_, [](float x) { return x == 0; });
      if (is_zero) continue;
      if (!(sum > 1 / kLargestScale / kLargestScale && sum < kLargestScale * kLargestScale)) return false;
      ++live_rows;
      factors_[k] = scale_for(sum / static_cast<double>(columns_)) * (signs() / 1024 % 2 == 0 ? 1.0F : -1.0F);
      const float inverse = 1 / factors_[k];
#pragma omp simd
      for (int64_t column = 0; column < columns_; ++column)
        squares[column] += row[column] * inverse * (row[column] * inverse);
    }
    for (int64_t column = 0; column < columns_; ++column) {
      scales_[column] = squares[column] == 0 ? 0 : scale_for(squares[column] / static_cast<double>(live_rows));
    }
    std::vector<int> holes(columns_);
    for (int64_t k = 0; k < depth_; ++k) {
      const float* row = weights + (first_ + k) * columns_;
      const float limit = std::abs(factors_[k]) * kNegligible;
      // A column whose squares vanish, but not its weights, has holes too.
#pragma omp simd
      for (int64_t column = 0; column < columns_; ++column) {
        const float size = std::abs(row[column]);
        holes[column] += (size < limit * scales_[column]) + ((size > 0) & (scales_[column] == 0)) * kPairedDepth;
      }
    }
    return std::ranges::max(holes) <= live_rows / 8;
  }

  void pack(const float* weights, WeightPool& pool) {
    const int64_t panels = ceil_divide(columns_, kPairedColumns);
    panels_ = std::static_pointer_cast<float>(pool.allocate(panels * panel_size() * sizeof(float)));
    for (int64_t index = 0; index < panels; ++index) {
      const int64_t first = index * kPairedColumns;
      const int64_t columns = std::min(kPairedColumns, columns_ - first);
      float* scales = panels_.get() + index * panel_size();
      float* lines = scales + kPairedColumns;
      std::array<float, kPairedColumns> inverses;
      std::copy_n(&scales_[first], columns, scales);
      std::transform(scales, scales + columns, inverses.begin(), inverse_of);
      for (int64_t k = 0, count = steps(); k < depth_; ++k) {
        const float* row = weights + (first_ + k) * columns_ + first;
        const float inverse = inverse_of(factors_[k]);
        float* line = lines + (k < count       ? 3 * k
                               : k < 2 * count ? 3 * (k - count) + 1
                                               : 3 * (k - 2 * count) + 2) *
                                  kPairedColumns;
#pragma omp simd
        for (int64_t column = 0; column < columns; ++column) line[column] = row[column] * inverse * inverses[column];
      }
      std::array<double, kPairedColumns> pairs{};
      for (int64_t step = 0; step < steps(); ++step, lines += 3 * kPairedColumns) {
        for (int64_t column = 0; column < kPairedColumns; ++column)
          pairs[column] += lines[column] * lines[kPairedColumns + column];
      }
      std::ranges::copy(pairs, std::fill_n(lines, kPairedColumns, -1.0F));
    }
  }

 private:
  int64_t panel_size() const { return (1 + 3 * (steps() + 1)) * kPairedColumns; }

  int64_t first_, depth_, columns_;
  std::vector<float> factors_;
  std::vector<float> scales_;
  std::shared_ptr<float> panels_;
};

/// How the result is cut into jobs. Each job pairs its own rows, so cutting the rows wastes no work; but each block of
/// rows reads all the weights of its columns.
struct Cut {
  Cut(int64_t rows, int64_t columns, int64_t threads) {
    constexpr int64_t kMostRows = 136;
    constexpr int64_t kFewestRows = 48;
    int64_t count = ceil_divide(rows, kMostRows);
    if (rows >= round_up(count, threads) * kFewestRows) count = round_up(count, threads);
    block_rows = ceil_divide(rows, count);
    if (const int64_t whole = round_up(block_rows, kPairedRows); whole * count - rows < block_rows / 8)
      block_rows = whole;
    blocks = ceil_divide(rows, block_rows);
    const int64_t panels = ceil_divide(columns, kPairedColumns);
    band_panels = ceil_divide(panels, blocks >= 4 * threads ? 1 : threads / std::gcd(blocks, threads));
    bands = ceil_divide(panels, band_panels);
  }

  int64_t blocks, block_rows;
  int64_t bands, band_panels;
};

class BoundPairedProduct {
 public:
  BoundPairedProduct(const std::vector<Slab>& slabs, const Rows& left, const Epilogue& epilogue, const Bindings& sizes)
      : slabs_(slabs),
        left_(left.at(sizes)),
        epilogue_(epilogue.at(sizes)),
        cut_(left_.count(), epilogue_.columns(), thread_count()) {}

  void operator()(const Frame& frame) const {
    const int64_t depth = slabs_.back().first() + slabs_.back().depth();
    parallel_for(cut_.blocks * cut_.bands, (left_.count() + 8) * depth * epilogue_.columns() / 32, [&](int64_t job) {
      const int64_t row = job / cut_.bands * cut_.block_rows;
      const int64_t panel = job % cut_.bands * cut_.band_panels;
      run(frame, row, std::min(cut_.block_rows, left_.count() - row), panel,
          std::min(panel + cut_.band_panels, ceil_divide(epilogue_.columns(), kPairedColumns)));
    });
  }

 private:
  /// The slab's part of a row, which is copied to `spare` unless it lies within one run.
  const float* slab_of(const float* row, const Slab& slab, float* spare) const {
    const int64_t depth = left_.run_depth();
    if (left_.run_offsets().size() == 1) return row + slab.first();
    for (int64_t done = 0; done < slab.depth();) {
      const int64_t k = slab.first() + done;
      const int64_t count = std::min(depth - k % depth, slab.depth() - done);
      std::copy_n(row + left_.run_offsets()[k / depth] + k % depth, count, spare + done);
      done += count;
    }
    return spare;
  }

  void run(const Frame& frame, int64_t row, int64_t rows, int64_t first_panel, int64_t end_panel) const {
    static thread_local Workspace workspace;
    constexpr int64_t kRowsAhead = 4;
    auto* paired = workspace.reserve<PairedRow>(rows + 1);
    Integers offsets(rows);
    left_.find(row, offsets);
    const float* left = left_.data(frame);
    for (const Slab& slab : slabs_) {
      const bool is_last = &slab == &slabs_.back();
      for (int64_t index = 0; index < rows; ++index) {
        const float* upcoming = left + offsets[std::min(index + kRowsAhead, rows - 1)] + slab.first();
        pair_row(slab_of(left + offsets[index], slab, paired[rows].triples), upcoming, slab.factors(), slab.depth(),
                 paired[index]);
      }
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        const int64_t column = panel * kPairedColumns;
        const Tile part{row, rows, column, std::min(kPairedColumns, epilogue_.columns() - column)};
        const float* upcoming = panel + 1 < end_panel ? slab.panel(panel + 1)
                                : is_last             ? nullptr
                                                      : (&slab + 1)->panel(first_panel);
        multiply_paired({paired, rows, part.columns, slab.steps(), slab.panel(panel), upcoming,
                         epilogue_.result(frame, row, column), epilogue_.columns(),
                         epilogue_.partial_finish(frame, row, column, &slab == &slabs_.front(), is_last)});
        if (is_last) epilogue_.complete(frame, part);
      }
    }
  }

  const std::vector<Slab>& slabs_;
  BoundRows left_;
  BoundEpilogue epilogue_;
  Cut cut_;
};

}  // namespace

bool has_spare_adders(Isa isa) { return isa == Isa::Avx512 && __builtin_cpu_is("amd"); }

bool try_paired_product(Builder& builder, const Node& node, const Tensor& weights) {
  // Pairing a row has to be repaid by the columns that one job multiplies it with.
  constexpr int64_t kFewestColumns = 96;
  constexpr int64_t kLeastDepth = 64;
  const Settings& settings = builder.settings();
  const int64_t depth = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  const Cut cut(std::max<int64_t>(settings.at_optimum(node.output().count()) / columns, 1), columns, settings.threads);
  if (!has_spare_adders(settings.isa) || depth < kLeastDepth ||
      std::min(columns, cut.band_panels * kPairedColumns) < kFewestColumns)
    return false;

  // A network that makes a waveform turns rounding errors into errors of phase, a hundred times as large.
  if (node.op() == Op::Conv && node.output().rank() == 3) return false;

  const auto slabs = std::make_shared<std::vector<Slab>>();
  const int64_t slab_depth = round_up(ceil_divide(depth, ceil_divide(depth, kPairedDepth)), 3);
  for (int64_t first = 0; first < depth; first += slab_depth) {
    if (!slabs->emplace_back(first, std::min(slab_depth, depth - first), columns).balance(weights.data<float>()))
      return false;
  }
  for (Slab& slab : *slabs) slab.pack(weights.data<float>(), builder.pool());

  const Rows left(builder, node);
  const Epilogue epilogue(builder, node);
  builder.set_method("paired");
  builder.add(node.output().count(),
              [=](const Bindings& sizes) { return BoundPairedProduct(*slabs, left, epilogue, sizes); });
  return true;
}

}  // namespace kiln::cpu
