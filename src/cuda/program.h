#pragma once

#include <list>
#include <mutex>

#include "cuda/problems.h"
#include "cuda/recording.h"

namespace kiln::cuda {

/// Each step has the method that was fastest at each optimum, and others for sizes far from them.
class CudaProgram final : public Program {
 public:
  /// The device's context is current.
  CudaProgram(const Device& device, const Graph& lowered, const CompileSettings& settings);

  std::unique_ptr<Executor> make_executor(Allocator working_memory) const override;
  bool is_asynchronous() const override { return true; }
  std::vector<StepDescription> steps() const override;

  const Setting& setting() const { return setting_; }
  /// The steps that are not idle at these sizes, each by the method that was chosen for the nearest load. Only sizes
  /// that no method accepts, such as 2^31 elements, cause compilation. Thread-safe.
  std::vector<Work> work_for(const Bindings& sizes) const;

 private:
  struct Rung {
    double load;
    std::shared_ptr<Method> method;
  };

  void add_winners(const CompileSettings& settings);
  void add_neighbours(const CompileSettings& settings);
  Work work_for(int step, const Bindings& sizes) const;
  /// Null if the step has no rung with that candidate.
  const Method* method_of(int step, const Candidate& candidate) const;

  Schedule schedule_;
  Problems problems_;
  Setting setting_;
  std::vector<std::vector<int>> families_ = problems_.families();
  std::vector<std::vector<Rung>> rungs_;  ///< For each step. The first optimum's is first.

  mutable std::mutex late_mutex_;
  mutable Loader loader_;
  mutable std::list<Method> late_methods_;
};

}  // namespace kiln::cuda
