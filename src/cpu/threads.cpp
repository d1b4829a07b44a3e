#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <exception>
#include <fstream>
#include <map>
#include <memory>
#include <thread>
#include <utility>

#include "base/tensor.h"
#include "cpu/crew.h"
#include "cpu/forks.h"

namespace kiln::cpu {
namespace {

/// Less work than this, in cycles, is done before other threads could be woken and waited for.
constexpr int64_t kWorthSharing = 6'000;
/// Jobs are taken several at a time, up to about this many cycles.
constexpr int64_t kWorthTaking = 8'000;

class StandingCrew : public Crew {
 public:
  explicit StandingCrew(int threads) : Crew(threads) {
    helpers_.reserve(threads - 1);
    try {
      for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back([this, thread] { help(thread); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those that did start take the others' shares.
    }
  }
  ~StandingCrew() { dismiss(); }

 private:
  std::vector<std::jthread> helpers_;
};

thread_local int allowed_threads = 1;
thread_local Helpers allowed_helpers = Helpers::Own;
thread_local Crew* openmp_crew = nullptr;
thread_local std::map<int, std::unique_ptr<StandingCrew>> standing_crews;  ///< By size.

Crew& standing_crew() {
  std::unique_ptr<StandingCrew>& crew = standing_crews[allowed_threads];
  if (!crew) crew = std::make_unique<StandingCrew>(allowed_threads);
  return *crew;
}

void forget_crews() {
  for (auto& [size, crew] : standing_crews) std::ignore = crew.release();
}

/// A child process would wait for ever for threads that fork did not copy. So it forgets ours, and OpenMP's are let go
/// first: another user of them, such as PyTorch, may have started them.
void release_openmp_threads() {
  if (!may_have_lost_openmp_threads()) omp_pause_resource_all(omp_pause_soft);
}

[[maybe_unused]] const int kRegistered = pthread_atfork(release_openmp_threads, nullptr, forget_crews);

}  // namespace

int usable_cores() {
  int64_t quota = 0;  // Stays zero where the file is absent or says "max".
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  const int64_t cores = omp_get_num_procs();
  return static_cast<int>(quota > 0 && period > 0 ? std::min(cores, ceil_divide(quota, period)) : cores);
}

ThreadScope::ThreadScope(int threads, Helpers helpers)
    : previous_threads_(std::exchange(allowed_threads, threads)),
      previous_openmp_threads_(omp_get_max_threads()),
      previous_helpers_(std::exchange(allowed_helpers, may_have_lost_openmp_threads() ? Helpers::Own : helpers)) {
  omp_set_num_threads(may_have_lost_openmp_threads() ? 1 : threads);
}

ThreadScope::~ThreadScope() {
  allowed_threads = previous_threads_;
  allowed_helpers = previous_helpers_;
  omp_set_num_threads(previous_openmp_threads_);
}

int thread_count() { return allowed_threads; }

void with_openmp_crew(const std::function<void()>& lead) {
  Crew crew(allowed_threads);
  std::exception_ptr failure;
#pragma omp parallel num_threads(crew.size())
  if (omp_get_thread_num() != 0) {
    crew.help(omp_get_thread_num());
  } else {
    openmp_crew = &crew;
    try {
      lead();
    } catch (...) {
      failure = std::current_exception();
    }
    openmp_crew = nullptr;
    crew.dismiss();
  }
  if (failure) std::rethrow_exception(failure);
}

void share_jobs(int64_t count, int64_t work, const std::function<void(int64_t)>& job) {
  if (count < 2 || work < kWorthSharing || allowed_threads == 1) {
    for (int64_t index = 0; index < count; ++index) job(index);
  } else if (allowed_helpers == Helpers::OpenMp && openmp_crew == nullptr) {
    with_openmp_crew([&] { share_jobs(count, work, job); });
  } else {
    Crew& crew = openmp_crew != nullptr ? *openmp_crew : standing_crew();
    const ThreadScope inside_a_job(1);
    crew.share(count, std::max<int64_t>(kWorthTaking / std::max<int64_t>(work / count, 1), 1), job);
  }
}

}  // namespace kiln::cpu
