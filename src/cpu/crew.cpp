#include "cpu/crew.h"

#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace kiln::cpu {
namespace {

/// An idle helper goes to sleep after this long: several times what it takes to wake one.
constexpr std::chrono::microseconds kPatience(300);

/// Spins for a few microseconds, and then lets others have the core between looks.
template <typename Condition>
void spin_until(const Condition& holds) {
  for (int64_t look = 0; !holds(); ++look) look < 200 ? _mm_pause() : std::this_thread::yield();
}

}  // namespace

void Crew::share(int64_t count, int64_t handful, const std::function<void(int64_t)>& job) {
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].next.store(count * thread / size(), std::memory_order_relaxed);
    shares_[thread].end = count * (thread + 1) / size();
  }
  job_ = &job;
  handful_ = handful;
  announce(round_ + 1);
  work(0);
  // A helper counts itself and then checks the round; the leader closes the round and then checks the count.
  ++round_;
  spin_until([&] { return workers_ == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Crew::help(int thread) {
  for (int64_t round = await_round_after(0); round != kDismissed; round = await_round_after(round)) {
    if (round % 2 == 0) continue;
    ++workers_;
    if (round_ == round) work(thread);
    --workers_;
  }
}

void Crew::announce(int64_t round) {
  round_ = round;
  if (sleepers_ == 0) return;
  std::unique_lock lock(mutex_);
  sleepers_ = 0;
  lock.unlock();
  wake_.notify_all();
}

int64_t Crew::await_round_after(int64_t seen) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + kPatience;
  spin_until([&] { return round_ != seen || Clock::now() > deadline; });
  while (round_ == seen) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (round_ == seen) wake_.wait(lock);
  }
  return round_;
}

void Crew::work(int thread) try {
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

}  // namespace kiln::cpu
