#include "compiler/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "compiler/precision_plan.h"
#include "ops/builder.h"

namespace kiln {
namespace {

/// Elements of a site, for the methods that need more than its extremes.
constexpr int64_t kSampledInOneRun = 1 << 16, kMostKept = 1 << 19;
/// What the observer gives for each site.
enum Statistic { kLows, kHighs, kSums, kRowCount, kSomeRows, kStatisticCount };

/// The device reduces each site, so that little comes back whatever the batch.
Values statistics_of(const Site& site, bool samples_rows) {
  constexpr double kPrime = 2654435761;  // Its multiples visit every row before any twice.
  const Value x = site.value();
  Graph& graph = x.graph();
  graph.set_origin(site.products.front()->origin());
  const Size rows = product(std::span(x.shape()).first(x.rank() - 1));
  const Value matrix = reshape(x, {rows, site.channels()}), count = size_scalar(graph, rows);
  const Size taken = min(rows, samples_rows ? ceil_divide(kSampledInOneRun, site.channels()) : 1);
  const Value places = binary(Op::Remainder, iota(graph, taken) * kPrime, count);
  return {reduce(Op::Minimum, matrix, {0}), reduce(Op::Maximum, matrix, {0}), reduce(Op::Add, matrix, {0}), count,
          gather(matrix, places, 0)};
}

/// Two kinds of site give much error and take little time: the first convolution of a picture, with its faint contrasts
/// on strong colours, and a global pool, after which no sum over positions evens errors out.
bool is_better_wide(const Site& site) {
  constexpr int64_t kMostColours = 4;
  Value x = site.value();
  while (x.op() != Op::Conv && x.op() != Op::MatMul && x.op() != Op::Reduce && !x.producer().inputs().empty())
    x = x.producer().input(0);
  return x.op() == Op::Reduce || (x.op() == Op::Conv && x.producer().input(0).size(-1).range().high <= kMostColours);
}

/// Raises what is far below the usual: a channel that was quiet during calibration may not stay so.
void raise_least(std::vector<float>& values, float share) {
  std::vector<float> live;
  std::ranges::copy_if(values, std::back_inserter(live), [](float value) { return value > 1e-20F; });
  const auto median = live.begin() + std::ssize(live) / 2;
  std::ranges::nth_element(live, median);
  for (float& value : values) value = live.empty() ? 1 : std::max(value, share * *median);
}

}  // namespace

class Calibrator::Summary {
 public:
  explicit Summary(int64_t channels) : lows_(channels, INFINITY), highs_(channels, -INFINITY), sums_(channels) {}

  void add(std::span<const Tensor> statistics) {
    for (size_t channel = 0; channel < sums_.size(); ++channel) {
      lows_[channel] = std::min(lows_[channel], statistics[kLows].data<float>()[channel]);
      highs_[channel] = std::max(highs_[channel], statistics[kHighs].data<float>()[channel]);
      sums_[channel] += statistics[kSums].data<float>()[channel];
    }
    rows_ += statistics[kRowCount].real(0);
    // A reservoir: each row so far is equally likely to be kept.
    const int64_t width = std::ssize(sums_), room = ceil_divide(kMostKept, width);
    for (int64_t row = 0; row < statistics[kSomeRows].shape()[0]; ++row, ++offered_) {
      const int64_t place = offered_ < room ? offered_ : static_cast<int64_t>(random_() % (offered_ + 1));
      if (offered_ < room) kept_.resize(kept_.size() + width);
      if (place < room) std::copy_n(statistics[kSomeRows].data<float>() + row * width, width, &kept_[place * width]);
    }
  }

  bool is_empty() const { return rows_ == 0; }
  bool is_finite() const { return std::isfinite(std::accumulate(sums_.begin(), sums_.end(), 0.0)); }

  Calibration settle(const Site& site, const RangeMethod& method) const {
    Calibration result;
    for (const double sum : sums_) result.means.push_back(static_cast<float>(sum / rows_));
    // What a ReLU or GELU gives lies to one side of zero already.
    result.is_centred = !site.is_padded() && std::ranges::min(lows_) < -std::ranges::max(highs_) / 8;
    const auto centred = [&](float x, size_t channel) { return result.is_centred ? x - result.means[channel] : x; };

    // Smoothing (Xiao et al., 2023) moves a share of the spread between channels into the weights. Convolutions stand
    // more of it: they have no channels that are outliers in every row.
    const float strength = site.products.front()->op() == Op::Conv ? 0.75 : 0.5;
    std::vector<float> extents, shares = weight_shares(site);
    for (size_t channel = 0; channel < sums_.size(); ++channel)
      extents.push_back(std::max(-centred(lows_[channel], channel), centred(highs_[channel], channel)));
    raise_least(extents, 0.5);
    raise_least(shares, 0.125);
    const auto smoothed = [&](float x, size_t channel) { return centred(x, channel) / result.divisors[channel]; };
    for (size_t channel = 0; channel < sums_.size(); ++channel) {
      result.divisors.push_back(std::pow(extents[channel], strength) / std::pow(shares[channel], 1 - strength));
      result.low = std::min(result.low, smoothed(lows_[channel], channel));
      result.high = std::max(result.high, smoothed(highs_[channel], channel));
    }

    result.peak = std::max(-result.low, result.high);
    std::vector<float> magnitudes;
    for (const float x : kept_) magnitudes.push_back(std::abs(smoothed(x, magnitudes.size() % sums_.size())));
    const float limit = method.limit(magnitudes, result.peak, result.low < 0 ? 128 : 256);
    result.low = std::max(result.low, -limit);
    result.high = std::min(result.high, limit);
    return result;
  }

 private:
  std::vector<float> lows_, highs_;
  std::vector<double> sums_;
  double rows_ = 0;
  std::vector<float> kept_;  ///< Whole rows.
  int64_t offered_ = 0;
  std::mt19937_64 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same samples give the same table.
};

Calibrator::Calibrator(const EngineFile& file, const Facilities& facilities)
    : method_(facilities.options.calibration),
      graph_(file.graph()),
      sites_(find_sites(*graph_)),
      first_output_(graph_->outputs().size()) {
  std::erase_if(sites_, is_better_wide);
  for (const Site& site : sites_) {
    summaries_.emplace_back(site.channels());
    for (const Value statistic : statistics_of(site, method_.needs_magnitudes())) add_probe(statistic);
  }
  observer_ = std::make_unique<Trial>(with_graph(at_precision(file, Precision::TF32), *graph_), facilities);
}

Calibrator::~Calibrator() = default;

void Calibrator::observe(const Sample& sample) {
  const std::vector<Tensor> outputs = observer_->run(sample);
  for (size_t index = 0; index < sites_.size(); ++index) {
    summaries_[index].add(std::span(outputs).subspan(first_output_ + index * kStatisticCount));
    if (!summaries_[index].is_finite()) {
      fail("{}: a sample gives it an infinity or a NaN, so it cannot be calibrated. Check the samples",
           sites_[index].products.front()->origin());
    }
  }
}

CalibrationTable Calibrator::table() const {
  CalibrationTable table;
  for (size_t index = 0; index < sites_.size(); ++index) {
    if (!summaries_[index].is_empty()) table[sites_[index].key] = summaries_[index].settle(sites_[index], method_);
  }
  return table;
}

}  // namespace kiln
