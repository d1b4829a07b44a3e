#pragma once

#include <cstdint>
#include <functional>

namespace kiln {

/// Runs job(0) to job(count - 1) on short-lived threads, one a core, and rethrows the first failure. For build-time
/// work.
void run_jobs(int64_t count, const std::function<void(int64_t)>& job);

}  // namespace kiln
