#include "cpu/limits.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/tensor.h"
#include "cpu/simd/multiply.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

/// The least time, in seconds, in which every thread does its job.
double best_time(int threads, int tries, const std::function<void(int attempt, int64_t thread)>& job) {
  using Clock = std::chrono::steady_clock;
  const ThreadScope scope(threads);
  Clock::duration best = Clock::duration::max();
  for (int attempt = 0; attempt < tries; ++attempt) {
    const Clock::time_point start = Clock::now();
    parallel_for(threads, int64_t{1} << 30, [&](int64_t thread) { job(attempt, thread); });
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

}  // namespace

double measure_bandwidth(int threads) {
  const int64_t total = std::clamp<int64_t>(4 * sysconf(_SC_LEVEL3_CACHE_SIZE), 256 << 20, 1 << 30);
  // Slices are short, so that some are not interrupted, and each has left the caches before its turn comes again.
  constexpr int kSlices = 16;
  const int64_t slice = total / kSlices / threads / 4096 * 4096;
  const std::shared_ptr<void> memory = allocate_host(total);
  const auto part = [&](int attempt, int64_t thread) {
    return static_cast<char*>(memory.get()) + (thread * kSlices + attempt % kSlices) * slice;
  };
  best_time(threads, kSlices, [&](int attempt, int64_t thread) { std::memset(part(attempt, thread), 1, slice); });
  const double seconds = best_time(threads, 2 * kSlices, [&](int attempt, int64_t thread) {
    [[maybe_unused]] const void* volatile found = std::memchr(part(attempt, thread), 0, slice);
  });
  return static_cast<double>(slice * threads) / seconds;
}

double measure_operations(Isa isa, int threads) {
  constexpr int64_t kRows = 24;
  constexpr int64_t kDepth = 64;
  constexpr int64_t kRepeats = 1000;
  const MultiplyKernels& kernels = multiply_kernels(isa);
  const int64_t columns = kernels.widest_panel;
  const double seconds = best_time(threads, 30, [&](int /*attempt*/, int64_t /*thread*/) {
    const int64_t count = (kRows + columns) * kDepth + kRows * columns;
    const auto panel = std::static_pointer_cast<float>(allocate_host(count * int64_t{sizeof(float)}));
    std::fill_n(panel.get(), count, 1.0F);
    float* left = panel.get() + columns * kDepth;
    const PanelProduct product{kRows, columns, kDepth, left, kDepth, panel.get(), left + kRows * kDepth, columns};
    for (int repeat = 0; repeat < kRepeats; ++repeat) kernels.multiply(product);
  });
  return static_cast<double>(2 * kRows * columns * kDepth * kRepeats * threads) / seconds;
}

}  // namespace kiln::cpu
