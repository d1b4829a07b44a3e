#include "timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>

namespace kiln::cli {
namespace {

double now_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Runs until both the count and the time are reached.
std::vector<TimedRun> keep_running(Context& context, const std::vector<Array>& inputs, void* stream, int count,
                                   double milliseconds) {
  std::vector<TimedRun> runs;
  for (const double end = now_ms() + milliseconds; std::ssize(runs) < count || now_ms() < end;) {
    const double start = now_ms();
    const std::vector<Tensor> outputs = context.submit(inputs, {}, stream);
    const double returned = now_ms();
    context.wait();
    runs.push_back({start, returned - start, now_ms() - start});
  }
  return runs;
}

}  // namespace

std::vector<double> Timing::all(double TimedRun::* field) const {
  std::vector<double> values(runs.size());
  std::ranges::transform(runs, values.begin(), field);
  return values;
}

Timing time_runs(const Engine& engine, const std::vector<Array>& inputs, const Settings& settings) {
  void* const stream = engine.device() == "cpu" ? nullptr : reinterpret_cast<void*>(2);  // CU_STREAM_PER_THREAD
  std::vector<Context> contexts;
  contexts.reserve(settings.streams);
  while (std::ssize(contexts) < settings.streams) contexts.push_back(engine.context());
  const auto on_every_stream = [&](int count, double milliseconds) {
    std::vector<std::future<std::vector<TimedRun>>> others;
    for (Context& context : std::span(contexts).subspan(1)) {
      others.push_back(
          std::async(std::launch::async, keep_running, std::ref(context), inputs, stream, count, milliseconds));
    }
    std::vector<TimedRun> runs = keep_running(contexts[0], inputs, stream, count, milliseconds);
    for (auto& other : others) std::ranges::copy(other.get(), std::back_inserter(runs));
    return runs;
  };

  on_every_stream(1, settings.warmup_ms);
  const double start = now_ms();
  Timing timing{on_every_stream(settings.runs.value_or(10), 1e3 * settings.seconds.value_or(settings.runs ? 0 : 3))};
  double end = 0;
  for (TimedRun& run : timing.runs) end = std::max(end, (run.start -= start) + run.latency);
  timing.runs_per_second = 1e3 * static_cast<double>(timing.runs.size()) / end;
  std::ranges::sort(timing.runs, {}, &TimedRun::start);
  return timing;
}

std::vector<double> time_briefly(const std::function<void()>& call) {
  call();
  std::vector<double> times;
  for (const double end = now_ms() + 250; times.size() < 3 || (times.size() < 100 && now_ms() < end);) {
    const double start = now_ms();
    call();
    times.push_back(now_ms() - start);
  }
  return times;
}

double percentile(std::vector<double> values, double percent) {
  const auto rank = static_cast<int64_t>(std::ceil(percent * static_cast<double>(values.size()) / 100));
  const auto place = values.begin() + std::max<int64_t>(rank, 1) - 1;
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace kiln::cli
