// Each precision is built and timed. One that is faster than the best so far, but not accurate enough, keeps its most
// sensitive products wide: as few as it takes, found by doubling and then halving.
#include "compiler/precision_search.h"

#include <algorithm>
#include <cmath>

#include "compiler/calibration.h"
#include "compiler/precision_plan.h"
#include "compiler/sensitivity.h"

namespace kiln {
namespace {

constexpr double kDefaultTolerance = 0.01;
/// A plan must beat the best so far by more than timings vary.
constexpr double kLeastGain = 1.03;

struct Outcome {
  EngineFile file;
  double error = 0;
  double milliseconds = 0;  ///< Zero after an overflow.
  size_t worst_sample = 0;
  std::vector<Sensitivity> kept;
};

std::string describe(const Outcome& outcome) {
  if (outcome.milliseconds == 0) return "overflows";
  return format("{:.3g} ms, error {:.2g}", outcome.milliseconds, outcome.error);
}

class Search {
 public:
  Search(const EngineFile& file, const Facilities& facilities)
      : facilities_(facilities),
        samples_(facilities.options.samples),
        tolerance_(facilities.options.tolerance > 0 ? facilities.options.tolerance : kDefaultTolerance) {
    Trial exact(at_precision(file, Precision::FP32), facilities);
    for (const Sample& sample : samples_) wanted_.push_back(exact.run(sample));
    best_ = {exact.file(), 0, exact.milliseconds(samples_.front())};
    note(Precision::FP32, describe(best_));
  }

  EngineFile run() {
    const Backend& backend = *facilities_.backend;
    const EngineFile source = best_.file;
    const bool is_gpu = backend.device() != kHost;
    if (is_gpu) consider(at_precision(source, Precision::FP16));
    // Neither of these can beat plain fp16.
    if (best_.file.precision != Precision::FP16 || !best_.kept.empty()) {
      consider(at_precision(source, Precision::BF16));
      if (is_gpu) consider(at_precision(source, Precision::TF32));
    }
    if (has_kernels_for(Precision::INT8, backend)) {
      const EngineFile file = calibrated(source);
      consider(at_precision(file, Precision::INT8));
      if (has_kernels_for(Precision::FP8, backend)) consider(at_precision(file, Precision::FP8));
    }
    PrecisionPlan plan = PrecisionPlan::of(best_.file);
    plan.report = report();
    plan.tolerance = format("{}", tolerance_);
    plan.store(best_.file);
    facilities_.options.log(best_.file.precision == Precision::FP32 ? Severity::Warning : Severity::Info, plan.report);
    return best_.file;
  }

 private:
  /// On every other sample, so that the error is also measured on data that calibration has not seen.
  EngineFile calibrated(EngineFile file) const {
    Calibrator calibrator(file, facilities_);
    for (size_t index = 0; index < samples_.size(); index += 2) calibrator.observe(samples_[index]);
    PrecisionPlan plan = PrecisionPlan::of(file);
    plan.calibration = to_json(calibrator.table());
    plan.store(file);
    return file;
  }

  Outcome measure(EngineFile file, std::span<const Sensitivity> kept) const {
    facilities_.options.log(Severity::Progress,
                            format("trying {} with {} products kept wide", file.precision, kept.size()));
    PrecisionPlan plan = PrecisionPlan::of(file);
    for (const Sensitivity& product : kept) plan.exceptions.push_back(product.exception);
    plan.store(file);
    Trial trial(std::move(file), facilities_);
    Outcome outcome{.file = trial.file(), .kept = {kept.begin(), kept.end()}};
    std::vector<Discrepancy> outputs(wanted_.front().size());
    double worst = 0;
    for (size_t sample = 0; sample < samples_.size(); ++sample) try {
        const std::vector<Tensor> given = trial.run(samples_[sample]);
        for (size_t index = 0; index < outputs.size(); ++index) {
          outputs[index].add(given[index], wanted_[sample][index]);
          const double error = error_between(given[index], wanted_[sample][index]);
          if (error > worst) worst = error, outcome.worst_sample = sample;
        }
      } catch (const Overflow&) {
        outcome.error = INFINITY;
        outcome.worst_sample = sample;
        return outcome;
      }
    for (const Discrepancy& output : outputs) outcome.error = std::max(outcome.error, output.error());
    outcome.milliseconds = trial.milliseconds(samples_.front());
    return outcome;
  }

  bool is_accurate(const Outcome& outcome) const { return outcome.error <= tolerance_; }
  bool is_faster(const Outcome& outcome) const { return outcome.milliseconds * kLeastGain < best_.milliseconds; }

  /// The accurate plan with the fewest products kept wide, or else the last that was tried.
  Outcome repair(Outcome outcome) const {
    const EngineFile file = outcome.file;
    const std::vector<Sensitivity> ranked = rank_products(file, facilities_, samples_[outcome.worst_sample]);
    size_t too_few = 0;
    while (!is_accurate(outcome) && is_faster(outcome) && outcome.kept.size() + 1 < ranked.size()) {
      too_few = outcome.kept.size();
      outcome = measure(file, std::span(ranked).first(std::clamp<size_t>(2 * too_few, 1, ranked.size() - 1)));
    }
    while (is_accurate(outcome) && too_few + 1 < outcome.kept.size()) {
      Outcome fewer = measure(file, std::span(ranked).first((too_few + outcome.kept.size()) / 2));
      if (is_accurate(fewer)) {
        outcome = std::move(fewer);
      } else {
        too_few = fewer.kept.size();
      }
    }
    return outcome;
  }

  void consider(const EngineFile& file) {
    Outcome outcome = measure(file, {});
    std::string story = describe(outcome);
    if (!is_accurate(outcome) && is_faster(outcome) && file.precision != Precision::TF32) {
      outcome = repair(std::move(outcome));
      story += format("; with {} kept wide, {}", outcome.kept.size(), describe(outcome));
    }
    note(file.precision, story);
    if (is_accurate(outcome) && is_faster(outcome)) best_ = std::move(outcome);
  }

  void note(Precision precision, const std::string& story) { stories_.push_back(format("  {}: {}", precision, story)); }

  std::string report() const {
    const Precision chosen = best_.file.precision;
    std::vector<std::string> lines{
        chosen == Precision::FP32
            ? format("no lower precision is both faster and within the tolerance of {}, so the engine stays in fp32",
                     tolerance_)
            : format("{} is the fastest precision within the tolerance of {}", chosen, tolerance_)};
    lines.append_range(stories_);
    const Precision wide = is_quantized(chosen) ? base_precision(chosen, *facilities_.backend) : Precision::FP32;
    for (const auto& [exception, origin, error] : best_.kept) {
      lines.push_back(format("{} stays in {}: by itself in {} it {}", origin, wide, chosen,
                             std::isinf(error) ? "overflows" : format("gives an error of {:.2g}", error)));
    }
    return join(lines, "\n");
  }

  const Facilities& facilities_;
  const std::vector<Sample>& samples_;
  double tolerance_;
  std::vector<std::vector<Tensor>> wanted_;  ///< The outputs in fp32, for each sample.
  Outcome best_;
  std::vector<std::string> stories_;
};

}  // namespace

EngineFile search_precision(const EngineFile& file, const Facilities& facilities) {
  if (facilities.options.samples.empty())
    fail("the precision \"auto\" needs samples, to measure accuracy and speed on");
  return Search(file, facilities).run();
}

}  // namespace kiln
