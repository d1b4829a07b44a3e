#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "base/cancellation.h"

namespace kiln {

void run_jobs(int64_t count, const std::function<void(int64_t)>& job) {
  cpu_set_t allowed;
  const int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    try {
      for (int64_t index = next++; index < count; index = next++) {
        stop_if_cancelled();
        job(index);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> workers;
  for (int64_t worker = 1; worker < std::min(cores, count); ++worker) {
    workers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (auto& worker : workers) worker.get();
}

}  // namespace kiln
