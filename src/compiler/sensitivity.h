#pragma once

#include "compiler/trial.h"

namespace kiln {

/// One thing that a plan can keep wide: see PrecisionPlan::exceptions.
struct Sensitivity {
  std::string exception;
  Origin origin;
  double error;  ///< Of the worst output, when this alone runs at the lower precision.
};

/// Measures each product at the file's precision, on one sample and with one build. The worst comes first.
std::vector<Sensitivity> rank_products(const EngineFile& file, const Facilities& facilities, Sample sample);

}  // namespace kiln
