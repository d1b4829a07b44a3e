#pragma once

#include "cuda/candidate.h"
#include "runtime/schedule.h"

namespace kiln::cuda {

/// Whether the step finds a size that depends on data.
bool sets_symbol(const Step& step);
/// The symbols that depend on data, in the order in which the steps set them.
std::vector<std::string> device_symbols_of(const Schedule& schedule);

/// Poses each step's problem.
struct Problems {
  const Schedule& schedule;
  Architecture architecture;
  Precision precision;
  std::vector<std::string> device_symbols = device_symbols_of(schedule);

  Problem at(int step, const Bindings& sizes) const;
  /// The steps, grouped so that those of a family differ only in their weights and can share candidates.
  std::vector<std::vector<int>> families() const;
  /// What a step's candidates depend on, sizes aside.
  std::string signature(int step) const;
  /// How much a step has to do, for telling which of two sets of sizes is nearer.
  double load(int step, const Bindings& sizes) const;
  /// Sizes at which the step's load is about 8 and 64 times smaller and larger.
  std::vector<Bindings> neighbours(int step, const Bindings& sizes) const;
  /// Whether the step has nothing to write.
  bool is_idle(int step, const Bindings& sizes) const;
};

}  // namespace kiln::cuda
