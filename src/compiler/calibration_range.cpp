#include "compiler/calibration_range.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace kiln {
namespace {

constexpr int kBins = 2048;

/// The Kullback-Leibler divergence between the first `kept` bins, with the clipped ones added to the last, and what
/// is left of those bins in `levels` steps.
double divergence(const std::vector<double>& bins, int kept, int levels) {
  const double inside = std::accumulate(bins.begin(), bins.begin() + kept, 0.0);
  const double clipped = std::accumulate(bins.begin() + kept, bins.end(), 0.0);
  const auto wanted = [&](int bin) { return bins[bin] + (bin == kept - 1 ? clipped : 0); };
  double sum = 0;
  for (int level = 0; level < levels; ++level) {
    const int first = level * kept / levels, end = (level + 1) * kept / levels;
    double total = 0, used = 0;
    for (int bin = first; bin < end; ++bin) total += bins[bin], used += wanted(bin) > 0 ? 1 : 0;
    for (int bin = first; bin < end; ++bin) {
      const double share = wanted(bin) / (inside + clipped);
      if (share > 0) sum += share * std::log(share * used * inside / std::max(total, 0.5));
    }
  }
  return inside > 0 ? sum : INFINITY;
}

float least_divergent(std::span<const float> magnitudes, float peak, int levels) {
  std::vector<double> bins(kBins);
  for (const float magnitude : magnitudes) ++bins[std::min(static_cast<int>(magnitude / peak * kBins), kBins - 1)];
  bins[0] = bins[1];  // Zero is exact at any step, and after a ReLU it would drown the rest.
  int best = kBins;
  double least = INFINITY;
  for (int kept = kBins; kept >= levels; kept -= 8) {
    if (const double lost = divergence(bins, kept, levels); lost < least) least = lost, best = kept;
  }
  return peak * static_cast<float>(best) / kBins;
}

}  // namespace

RangeMethod::RangeMethod(std::string_view name) {
  constexpr std::string_view kWithNumber = "percentile:";
  if (name.empty() || name == "minmax") return;
  kind_ = name == "entropy" ? Kind::Entropy : Kind::Percentile;
  if (name == "entropy" || name == "percentile") return;
  const bool has_number = name.starts_with(kWithNumber) &&
                          std::from_chars(name.begin() + kWithNumber.size(), name.end(), percentile_).ptr == name.end();
  if (!has_number || name == kWithNumber || !(percentile_ > 50 && percentile_ <= 100)) {
    fail("unknown calibration \"{}\". Use minmax, entropy, percentile, or percentile:P with P above 50 and up to 100",
         name);
  }
}

float RangeMethod::limit(std::span<float> magnitudes, float peak, int levels) const {
  if (kind_ == Kind::MinMax || magnitudes.empty() || peak == 0) return peak;
  if (kind_ == Kind::Entropy) return least_divergent(magnitudes, peak, levels);
  const auto place = magnitudes.begin() + std::lround(percentile_ / 100 * static_cast<double>(magnitudes.size() - 1));
  std::ranges::nth_element(magnitudes, place);
  return *place > 0 ? *place : peak;
}

}  // namespace kiln
