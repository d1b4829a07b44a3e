// A model of the Hopper product kernel's time. It only has to bring the best configuration among the few that are
// timed.
#pragma once

#include "cuda/kernels/hopper_config.h"

namespace kiln::hopper {

/// What the choice of a configuration depends on.
struct Workload {
  Product product;
  Extents extents;
  double epilogue_instructions = 4;  ///< For each element of the result.
  double epilogue_bytes = 2;         ///< Read and written for each.
  int multiprocessors = 132;
  bool rows_vary = false;        ///< Whether the rows depend on data, so that `extents` is only their bound.
  bool needs_wide_runs = false;  ///< Whether the epilogue must be given 8 columns at a time.
};

/// Cycles from the end of the previous kernel to the end of this one.
double estimate_cycles(const Config& config, const Workload& workload);

}  // namespace kiln::hopper
