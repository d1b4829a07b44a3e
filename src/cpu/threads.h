// Work runs on OpenMP's threads, which oneDNN uses too.
#pragma once

#include <cstdint>
#include <functional>

namespace kiln::cpu {

/// The cores of the affinity mask, or as many as the container's quota pays for if that is fewer.
int usable_cores();

/// Sets how many threads serve the calling thread, in oneDNN as well, while it lives.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int previous_;
};

/// How many threads a parallel_for would use here: 1 inside another.
int thread_count();

/// Runs `lead` on this thread while the others stand by for its parallel_fors, which then need no barrier: nobody waits
/// for a thread that has not taken a job. On a busy machine each barrier can cost a time slice. oneDNN has no threads
/// meanwhile.
void with_crew(const std::function<void()>& lead);

/// How many of this thread's parallel_fors were worth sharing so far.
int64_t shared_loop_count();

void share_jobs(int64_t count, int64_t work, const std::function<void(int64_t)>& job);

/// Runs job(0) to job(count - 1), and rethrows a failure. Each thread starts on a consecutive share, so that it tends
/// to read what it wrote in the step before, and then helps the others. `work` is about how many cycles all jobs take.
template <typename Job>
void parallel_for(int64_t count, int64_t work, const Job& job) {
  share_jobs(count, work, std::cref(job));
}

}  // namespace kiln::cpu
