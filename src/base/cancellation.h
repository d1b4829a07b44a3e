// Long work asks its thread's caller, now and then, whether to go on.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace kiln {

/// It leaves every object usable. It is no std::exception, so that code that recovers from failures lets it pass.
struct Cancelled {
  std::string message = "it was cancelled";
};

/// While it lives, `question` answers for this thread. An empty one leaves that to the scope outside.
class CancellationScope {
 public:
  explicit CancellationScope(const std::function<bool()>& question);
  CancellationScope(std::function<bool()>&&) = delete;
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

 private:
  friend bool is_cancelled();

  const std::function<bool()>& question_;
  CancellationScope* outer_;
  std::chrono::steady_clock::time_point next_asking_;
};

/// Cheap enough for a loop: the question itself is asked about 50 times a second.
bool is_cancelled();
void stop_if_cancelled();

}  // namespace kiln
