#pragma once

#include "compiler/calibration_range.h"
#include "compiler/trial.h"
#include "passes/calibrated.h"

namespace kiln {

/// Runs a model on samples, one at a time, and keeps a bounded summary of each site.
class Calibrator {
 public:
  Calibrator(const EngineFile& file, const Facilities& facilities);
  ~Calibrator();

  void observe(const Sample& sample);
  CalibrationTable table() const;

 private:
  class Summary;

  RangeMethod method_;
  std::unique_ptr<Graph> graph_;
  std::vector<Site> sites_;
  std::vector<Summary> summaries_;
  size_t first_output_;  ///< Those before it are the model's own.
  std::unique_ptr<Trial> observer_;
};

/// As JSON, which docs/precisions.md describes.
std::string to_json(const CalibrationTable& table);
CalibrationTable parse_table(std::string_view json);

}  // namespace kiln
