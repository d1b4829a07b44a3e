#include "compiler/profiles.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

using Profiles = std::vector<Profile>;

double optimum_size(const Profile& profile) {
  double size = 0;
  for (const auto& [name, range] : profile) size += static_cast<double>(element_count(range.optimum));
  return size;
}

bool have_same_ranks(const Profile& a, const Profile& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.optimum.size() == y.second.optimum.size();
  });
}

/// A profile for each combination of ranks.
Profiles spanning(Profiles points, bool favours_largest) {
  Profiles spans;
  while (!points.empty()) {
    const Profile first = points.front();
    const auto rest = std::stable_partition(points.begin(), points.end(),
                                            [&](const Profile& each) { return have_same_ranks(each, first); });
    const std::span group(points.begin(), rest);
    std::ranges::stable_sort(group, {}, optimum_size);
    Profile& span = spans.emplace_back(group[group.size() / 2]);
    for (auto& [name, range] : span) {
      for (const Profile& point : group) {
        const Integers& shape = point.at(name).optimum;
        std::ranges::transform(range.minimum, shape, range.minimum.begin(), std::ranges::min);
        std::ranges::transform(range.maximum, shape, range.maximum.begin(), std::ranges::max);
      }
      if (favours_largest) range.optimum = range.maximum;
    }
    points.erase(points.begin(), rest);
  }
  return spans;
}

Profiles distinct(const Profiles& profiles) {
  Profiles kept;
  for (const Profile& profile : profiles) {
    if (!std::ranges::contains(kept, profile)) kept.push_back(profile);
  }
  return kept;
}

Profiles from_batch_one(Profiles points) {
  for (Profile& point : points) {
    for (auto& [name, range] : point) {
      if (!range.minimum.empty()) range.minimum[0] = std::min<int64_t>(range.minimum[0], 1);
    }
  }
  return points;
}

}  // namespace

Profiles profiles_of(const std::vector<Sample>& samples, std::string_view strategy) {
  Profiles points;
  for (const Sample& sample : samples) {
    Profile& point = points.emplace_back();
    for (const auto& [name, tensor] : sample) point[name] = {tensor.shape(), tensor.shape(), tensor.shape()};
  }
  const auto is = [&](std::string_view name) {
    return std::ranges::equal(strategy, name,
                              [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
  };
  if (is("") || is("Range")) return spanning(points, is("Range"));
  if (is("Optimal")) return distinct(points);
  if (is("ImplicitBatchModeCompatible")) return from_batch_one(distinct(points));
  if (!is("Range+Optimal")) {
    fail("unknown strategy \"{}\". Use Range, Optimal, Range+Optimal or ImplicitBatchModeCompatible", strategy);
  }
  std::ranges::copy(spanning(points, true), std::back_inserter(points));
  return distinct(points);
}

std::vector<Bindings> choose_optima(const Signature& signature, const Profiles& profiles) try {
  if (profiles.empty()) return {signature.optimum({})};
  // Tuning takes seconds, so hundreds of samples must not mean hundreds of rounds.
  constexpr size_t kAlwaysTuned = 8;
  const double least_distance = std::log(profiles.size() <= kAlwaysTuned ? 1.0 : 2.0);
  std::vector<Bindings> optima;
  std::vector<double> scales;
  for (const Profile& profile : profiles) {
    Bindings optimum = signature.optimum(profile);
    const double scale = std::log1p(optimum_size(profile));
    if (std::ranges::any_of(scales, [&](double other) { return std::abs(scale - other) <= least_distance; })) continue;
    scales.push_back(scale);
    optima.push_back(std::move(optimum));
  }
  return optima;
} catch (const Failure& failure) {
  if (!profiles.empty()) fail("a profile or sample does not fit the model: {}", failure.what());
  fail("no valid input shapes were found to tune for, so give some as a profile or sample. At the best guess, {}",
       failure.what());
}

}  // namespace kiln
