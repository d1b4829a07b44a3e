#include "cuda/program.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "cuda/arrangement.h"
#include "cuda/executor.h"
#include "cuda/generate/generated.h"
#include "cuda/tuner.h"

namespace kiln::cuda {
namespace {

/// Sizes at which a step that is idle at `sizes` has work, as when a decoder's cache is no longer empty.
std::optional<Bindings> busy_sizes(const Problems& problems, int step, Bindings sizes) {
  constexpr int kMostDoublings = 6;
  for (int doubling = 0; doubling < kMostDoublings; ++doubling) {
    for (auto& [name, range] : sizes) range.low = range.high = std::max<int64_t>(2 * range.high, 1);
    if (!fits_32_bits(problems.schedule.steps[step].region, sizes)) break;
    if (!problems.is_idle(step, sizes)) return sizes;
  }
  return std::nullopt;
}

}  // namespace

CudaProgram::CudaProgram(const Device& device, const Graph& lowered, const CompileSettings& settings)
    : schedule_(arrange(lowered, device.architecture, settings.optimum)),
      problems_{schedule_, device.architecture, settings.precision},
      setting_{device, schedule_, problems_.device_symbols},
      rungs_(schedule_.steps.size()),
      loader_(device, schedule_, settings.allocate) {
  setting_.copy = loader_.compile(copy_kernel(), settings.cache);
  add_winners(settings);
  for (CompileSettings other = settings; const Bindings& optimum : settings.other_optima) {
    other.optimum = optimum;
    add_winners(other);
  }
  add_neighbours(settings);

  if (settings.cache == nullptr) return;
  std::set<const Function*> functions{setting_.copy.get()};
  for (const std::vector<Rung>& rungs : rungs_) {
    for (const Rung& rung : rungs) {
      for (const auto& function : rung.method->functions) functions.insert(function.get());
    }
  }
  for (const Function* function : functions) settings.cache->store(function->cache_key, function->cubin);
}

void CudaProgram::add_winners(const CompileSettings& settings) {
  for (std::optional<Method>& winner : tune(setting_, problems_, loader_, settings)) {
    if (!winner) continue;
    const int step = winner->step;
    rungs_[step].push_back({problems_.load(step, settings.optimum), std::make_shared<Method>(*std::move(winner))});
  }
}

void CudaProgram::add_neighbours(const CompileSettings& settings) {
  // In doublings of the load. A network of many different steps makes do with the nearer neighbours.
  const double farthest = families_.size() > 32 ? 4.5 : INFINITY;
  run_jobs(std::ssize(families_), [&](int64_t family) {
    const int first = families_[family].front();
    const auto add = [&](const SharedCandidate& candidate, const Bindings& sizes) {
      for (const int step : families_[family]) {
        rungs_[step].push_back({problems_.load(step, sizes), std::make_shared<Method>(Method{step, candidate})});
      }
    };
    if (rungs_[first].empty()) {
      const std::optional<Bindings> sizes = busy_sizes(problems_, first, settings.optimum);
      if (sizes) add(expected_candidate(problems_.at(first, *sizes), {}), *sizes);
      return;
    }
    const SharedCandidate winner = rungs_[first].front().method->candidate;
    const SharedCandidate expected = expected_candidate(problems_.at(first, settings.optimum), *winner);
    if (winner->runs_sequel) add(expected, settings.optimum);  // For sizes at which the two steps cannot be joined.
    for (const Bindings& sizes : problems_.neighbours(first, settings.optimum)) {
      const double distance = std::abs(std::log2(problems_.load(first, sizes) / rungs_[first].front().load));
      if (distance > farthest) continue;
      const SharedCandidate candidate = expected_candidate(problems_.at(first, sizes), *winner);
      // Where the expectation is the same as at the optimum, so is the best guess at the winner.
      if (candidate->name != expected->name && candidate->name != winner->name) add(candidate, sizes);
    }
  });
  std::vector<Method*> methods;
  for (const std::vector<Rung>& rungs : rungs_) {
    for (const Rung& rung : rungs) methods.push_back(rung.method.get());
  }
  if (settings.log) settings.log(Severity::Progress, "compiling kernels for other sizes");
  loader_.load(methods, settings.cache);
  loader_.compact(methods);
}

std::unique_ptr<Executor> CudaProgram::make_executor(Allocator working_memory) const {
  return make_cuda_executor(*this, working_memory);
}

std::vector<StepDescription> CudaProgram::steps() const {
  constexpr std::string_view kJoined = "joined";
  std::vector<StepDescription> steps;
  for (size_t step = 0; step < rungs_.size(); ++step) {
    steps.push_back({&schedule_.steps[step].region.node(),
                     rungs_[step].empty() ? "idle" : rungs_[step].front().method->candidate->name});
  }
  for (size_t step = 0; step < rungs_.size(); ++step) {
    if (rungs_[step].empty() || !rungs_[step].front().method->candidate->runs_sequel || steps[step].method == kJoined)
      continue;
    steps[schedule_.steps[step].sequel.value()].method = kJoined;
  }
  return steps;
}

std::vector<Work> CudaProgram::work_for(const Bindings& sizes) const {
  std::vector<Work> work;
  work.reserve(rungs_.size());
  // The steps of a family share their candidates, so one choice and one binding serve them all.
  for (const std::vector<int>& family : families_) {
    if (problems_.is_idle(family.front(), sizes)) continue;
    const Work& first = work.emplace_back(work_for(family.front(), sizes));
    for (const int step : std::span(family).subspan(1)) {
      const Method* method = method_of(step, *first.method->candidate);
      work.push_back(method != nullptr ? Work{method, first.invocation} : work_for(step, sizes));
    }
  }
  put_in_order(work, schedule_);
  return work;
}

const Method* CudaProgram::method_of(int step, const Candidate& candidate) const {
  const auto rung =
      std::ranges::find(rungs_[step], &candidate, [](const Rung& each) { return each.method->candidate.get(); });
  return rung == rungs_[step].end() ? nullptr : rung->method.get();
}

Work CudaProgram::work_for(int step, const Bindings& sizes) const {
  std::vector<Rung> rungs = rungs_[step];
  if (rungs.size() > 1) {
    const double load = problems_.load(step, sizes);
    std::ranges::stable_sort(rungs, {}, [&](const Rung& rung) { return std::abs(std::log(rung.load / load)); });
  }
  for (const Rung& rung : rungs) {
    if (auto invocation = rung.method->candidate->bind(sizes)) return {rung.method.get(), *std::move(invocation)};
  }

  const std::lock_guard lock(late_mutex_);
  for (const Method& method : late_methods_) {
    if (method.step != step) continue;
    if (auto invocation = method.candidate->bind(sizes)) return {&method, *std::move(invocation)};
  }
  Method method{step, usable_candidate(problems_.at(step, sizes))};
  loader_.load(std::array{&method}, nullptr);
  const Method& kept = late_methods_.emplace_back(std::move(method));
  return {&kept, kept.candidate->bind(sizes).value()};
}

}  // namespace kiln::cuda
