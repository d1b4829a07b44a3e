// Chooses the range that an activation's integers span. A narrower one rounds more finely, and clips the rest.
#pragma once

#include <span>
#include <string_view>

namespace kiln {

class RangeMethod {
 public:
  /// "minmax", "entropy", "percentile" or "percentile:99.9". Empty text for the default.
  explicit RangeMethod(std::string_view name);

  bool needs_magnitudes() const { return kind_ != Kind::MinMax; }
  /// The magnitude to clip at, given a sample of them, which it reorders, and the largest of all. It is to be
  /// reached in `levels` steps.
  float limit(std::span<float> magnitudes, float peak, int levels) const;

 private:
  enum class Kind { MinMax, Entropy, Percentile };
  Kind kind_ = Kind::MinMax;
  double percentile_ = 99.99;
};

}  // namespace kiln
