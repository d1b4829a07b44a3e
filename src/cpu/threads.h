// Each thread that runs an engine leads a crew of helpers.
#pragma once

#include <cstdint>
#include <functional>

namespace kiln::cpu {

/// The cores of the affinity mask, or as many as the container's quota pays for if that is fewer.
int usable_cores();

enum class Helpers {
  Own,     ///< They stay with their leader until it ends.
  OpenMp,  ///< For work between calls of oneDNN, whose idle threads would take the cores from others.
};

/// Sets which threads serve the calling thread, and how many serve oneDNN, while it lives.
class ThreadScope {
 public:
  explicit ThreadScope(int threads, Helpers helpers = Helpers::Own);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int previous_threads_, previous_openmp_threads_;
  Helpers previous_helpers_;
};

/// How many threads a parallel_for would use here: 1 inside another, and outside any ThreadScope.
int thread_count();

/// Runs `lead` on this thread while OpenMP's others stand by, so that all its parallel_fors cost one barrier. oneDNN
/// has no threads meanwhile.
void with_openmp_crew(const std::function<void()>& lead);

void share_jobs(int64_t count, int64_t work, const std::function<void(int64_t)>& job);

/// Runs job(0) to job(count - 1), and rethrows a failure. Each thread starts on a consecutive share, so that it tends
/// to read what it wrote in the step before, and then helps the others. `work` is about how many cycles all jobs take.
template <typename Job>
void parallel_for(int64_t count, int64_t work, const Job& job) {
  share_jobs(count, work, std::cref(job));
}

}  // namespace kiln::cpu
