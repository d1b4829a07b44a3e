#include "base/cancellation.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

/// Asking may mean waiting for Python's lock.
constexpr std::chrono::milliseconds kInterval{20};

thread_local CancellationScope* innermost = nullptr;

}  // namespace

CancellationScope::CancellationScope(const std::function<bool()>& question) : question_(question), outer_(innermost) {
  if (question) innermost = this;
}

CancellationScope::~CancellationScope() { innermost = outer_; }

bool is_cancelled() {
  CancellationScope* const scope = innermost;
  if (scope == nullptr) return false;
  const Clock::time_point now = Clock::now();
  if (scope->next_asking_ == Clock::time_point()) scope->next_asking_ = now + kInterval;  // Brief work never asks.
  if (now < scope->next_asking_) return false;
  if (scope->question_()) return true;
  scope->next_asking_ = Clock::now() + kInterval;
  return false;
}

void stop_if_cancelled() {
  if (is_cancelled()) throw Cancelled();
}

}  // namespace kiln
