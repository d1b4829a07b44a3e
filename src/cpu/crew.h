#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

namespace kiln::cpu {

/// A leader and its helpers, which share lists of jobs with no barrier: nobody waits for a thread that has not taken a
/// job. On a busy machine a barrier can cost a time slice.
class Crew {
 public:
  explicit Crew(int threads) : shares_(threads) {}

  int size() const { return static_cast<int>(shares_.size()); }

  /// For the leader, which is thread 0. Jobs are taken a `handful` at a time. Returns when all are done, and rethrows a
  /// failure.
  void share(int64_t count, int64_t handful, const std::function<void(int64_t)>& job);
  /// For each other thread. Returns when the crew is dismissed.
  void help(int thread);
  void dismiss() { announce(kDismissed); }

 private:
  static constexpr int64_t kDismissed = -1;

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void announce(int64_t round);
  int64_t await_round_after(int64_t seen);
  void work(int thread);

  alignas(64) std::atomic<int64_t> round_ = 0;  ///< Odd while there are jobs to take.
  std::atomic<int> workers_ = 0;
  std::atomic<int> sleepers_ = 0;
  const std::function<void(int64_t)>* job_ = nullptr;
  int64_t handful_ = 1;
  std::vector<Share> shares_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr failure_;
};

}  // namespace kiln::cpu
