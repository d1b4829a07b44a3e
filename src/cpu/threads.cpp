#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <vector>

#include "base/tensor.h"

namespace kiln::cpu {
namespace {

/// Less work than this, in cycles, is done before other threads could be woken and waited for.
constexpr int64_t kWorthSharing = 12'000;
/// Jobs are taken several at a time, up to about this many cycles.
constexpr int64_t kWorthTaking = 8'000;

struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

}  // namespace

int usable_cores() {
  int64_t quota = 0;  // Stays zero where the file is absent or says "max".
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  const int64_t cores = omp_get_num_procs();
  return static_cast<int>(quota > 0 && period > 0 ? std::min(cores, ceil_divide(quota, period)) : cores);
}

ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()) {
  // A child process would wait for ever for threads that fork did not copy, so they are let go first.
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  omp_set_num_threads(threads);
}

ThreadScope::~ThreadScope() { omp_set_num_threads(previous_); }

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

void share_jobs(int64_t count, int64_t work, const std::function<void(int64_t)>& job) {
  const int threads = thread_count();
  if (threads == 1 || count < 2 || work < kWorthSharing) {
    for (int64_t index = 0; index < count; ++index) job(index);
    return;
  }
  const int64_t handful = std::max<int64_t>(kWorthTaking * count / work, 1);
  std::vector<Share> shares(threads);
  for (int thread = 0; thread < threads; ++thread) {
    shares[thread].next = count * thread / threads;
    shares[thread].end = count * (thread + 1) / threads;
  }
  std::exception_ptr failure;
#pragma omp parallel
  try {
    for (int turn = 0; turn < threads; ++turn) {
      Share& share = shares[(omp_get_thread_num() + turn) % threads];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t first = share.next.fetch_add(handful, std::memory_order_relaxed);
        for (int64_t index = first; index < std::min(first + handful, share.end); ++index) job(index);
      }
    }
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kiln::cpu
