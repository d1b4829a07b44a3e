#pragma once

#include <functional>

#include "session.h"

namespace kiln::cli {

/// In milliseconds of wall time.
struct TimedRun {
  double start;    ///< Since the first timed run's.
  double enqueue;  ///< Until the call returns. On the CPU, that is all of it.
  double latency;  ///< Until the results are ready.
};

struct Timing {
  std::vector<TimedRun> runs;  ///< By their start.
  double runs_per_second;

  std::vector<double> all(double TimedRun::* field) const;
};

/// Each stream has a thread and a context, and starts a run as soon as its last has finished.
Timing time_runs(const Engine& engine, const std::vector<Array>& inputs, const Settings& settings);
/// The milliseconds of up to 100 calls after a first: as many as fit in a quarter of a second, and at least 3.
std::vector<double> time_briefly(const std::function<void()>& call);
/// The least value that `percent` of them do not exceed.
double percentile(std::vector<double> values, double percent);

}  // namespace kiln::cli
