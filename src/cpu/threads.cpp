#include "cpu/threads.h"

#include <immintrin.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/tensor.h"

namespace kiln::cpu {
namespace {

/// Less work than this, in cycles, is done before other threads could be woken and waited for.
constexpr int64_t kWorthSharing = 6'000;
/// Jobs are taken several at a time, up to about this many cycles.
constexpr int64_t kWorthTaking = 8'000;

/// Spins for some tens of microseconds, and then lets others have the core between looks.
template <typename Condition>
void wait_until(const Condition& holds) {
  for (int64_t look = 0; !holds(); ++look) look < 2000 ? _mm_pause() : std::this_thread::yield();
}

class Crew {
 public:
  explicit Crew(int threads) : shares_(threads) {}

  int size() const { return static_cast<int>(shares_.size()); }

  /// For the leader. Returns when all jobs are done.
  void share(int64_t count, int64_t handful, const std::function<void(int64_t)>& job) {
    for (int thread = 0; thread < size(); ++thread) {
      shares_[thread].next.store(count * thread / size(), std::memory_order_relaxed);
      shares_[thread].end = count * (thread + 1) / size();
    }
    job_ = &job;
    handful_ = handful;
    ++round_;
    work(0);
    // A helper announces itself and then checks the round; the leader closes the round and then checks for helpers.
    ++round_;
    wait_until([&] { return helpers_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  /// For each other thread. Returns when the crew is dismissed.
  void help(int thread) {
    for (int64_t done = 0, round = 0;; done = round) {
      wait_until([&] {
        round = round_;
        return round == kDismissed || (round != done && round % 2 == 1);
      });
      if (round == kDismissed) return;
      ++helpers_;
      if (round_ == round) work(thread);
      --helpers_;
    }
  }

  void dismiss() { round_ = kDismissed; }

 private:
  static constexpr int64_t kDismissed = -1;

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void work(int thread) try {
    for (int turn = 0; turn < size(); ++turn) {
      Share& share = shares_[(thread + turn) % size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t first = share.next.fetch_add(handful_, std::memory_order_relaxed);
        for (int64_t index = first; index < std::min(first + handful_, share.end); ++index) (*job_)(index);
      }
    }
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
  }

  alignas(64) std::atomic<int64_t> round_ = 0;  ///< Odd while there are jobs to take.
  std::atomic<int> helpers_ = 0;
  const std::function<void(int64_t)>* job_ = nullptr;
  int64_t handful_ = 1;
  std::vector<Share> shares_;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

thread_local Crew* led_crew = nullptr;  // Null while the leader is inside a job.

thread_local int64_t shared_loops = 0;

/// A child process would wait for ever for threads that fork did not copy, so they are let go first. Another user of
/// OpenMP, such as PyTorch, may have started them.
[[maybe_unused]] const int kRegistered =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

int usable_cores() {
  int64_t quota = 0;  // Stays zero where the file is absent or says "max".
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  const int64_t cores = omp_get_num_procs();
  return static_cast<int>(quota > 0 && period > 0 ? std::min(cores, ceil_divide(quota, period)) : cores);
}

ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()) { omp_set_num_threads(threads); }

ThreadScope::~ThreadScope() { omp_set_num_threads(previous_); }

int thread_count() { return led_crew != nullptr ? led_crew->size() : omp_get_level() > 0 ? 1 : omp_get_max_threads(); }

int64_t shared_loop_count() { return shared_loops; }

void with_crew(const std::function<void()>& lead) {
  Crew crew(thread_count());
  std::exception_ptr failure;
#pragma omp parallel num_threads(crew.size())
  if (omp_get_thread_num() != 0) {
    crew.help(omp_get_thread_num());
  } else {
    led_crew = &crew;
    try {
      lead();
    } catch (...) {
      failure = std::current_exception();
    }
    led_crew = nullptr;
    crew.dismiss();
  }
  if (failure) std::rethrow_exception(failure);
}

void share_jobs(int64_t count, int64_t work, const std::function<void(int64_t)>& job) {
  if (count < 2 || work < kWorthSharing || thread_count() == 1) {
    for (int64_t index = 0; index < count; ++index) job(index);
  } else if (led_crew == nullptr) {
    with_crew([&] { share_jobs(count, work, job); });
  } else {
    ++shared_loops;
    Crew* crew = std::exchange(led_crew, nullptr);
    crew->share(count, std::max<int64_t>(kWorthTaking * count / work, 1), job);
    led_crew = crew;
  }
}

}  // namespace kiln::cpu
