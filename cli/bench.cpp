#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "commands.h"
#include "session.h"

namespace kiln::cli {
namespace {

/// Floats are random, from 1/4 to 1 in magnitude. The rest are ones, which are valid as most indices and mask nothing.
HostArray made_up_input(const Port& port) {
  HostArray array{port.name, port.dtype, {port.optimum, port.optimum + port.rank}};
  const size_t width = kiln_dtype_size(port.dtype);
  array.bytes.resize(element_count(array.view()) * width);
  const int mantissa = port.dtype == KILN_FLOAT16 ? 10 : port.dtype == KILN_BFLOAT16 ? 7 : width == 4 ? 23 : 52;
  const uint64_t sign = uint64_t{1} << (8 * width - 1);
  const uint64_t unit = uint64_t{1} << mantissa;  // Of the exponent.
  const uint64_t quarter = sign / 2 - 3 * unit;
  std::mt19937_64 random;
  for (size_t offset = 0; offset < array.bytes.size(); offset += width) {
    const uint64_t bits = port.dtype < KILN_FLOAT16 ? 1 : quarter + (random() & (sign | (2 * unit - 1)));
    std::memcpy(&array.bytes[offset], &bits, width);
  }
  return array;
}

/// Wall times from the call to the finished result, in milliseconds, sorted.
std::vector<double> time_runs(const Engine& engine, const std::vector<Array>& inputs, const Settings& settings) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (int number = -settings.warmup; number < settings.runs; ++number) {
    const Clock::time_point start = Clock::now();
    engine.run(inputs);
    if (number >= 0) times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times;
}

double percentile(const std::vector<double>& sorted, size_t percent) {
  return sorted[(sorted.size() - 1) * percent / 100];
}

void print_profile(const Engine& engine, const std::vector<StepCost>& costs) {
  StepCost total{};
  for (const StepCost& cost : costs) {
    total = {total.milliseconds + cost.milliseconds, total.bytes + cost.bytes, total.operations + cost.operations};
  }
  const auto print_cost = [&](const std::string& label, const StepCost& cost) {
    const double time = std::max(cost.milliseconds, 1e-9);
    const double megabytes = static_cast<double>(cost.bytes) / 1e6;
    const double millions = static_cast<double>(cost.operations) / 1e6;
    fmt::print("{:>5} {:>10.1f} {:>5.1f} {:>9.2f} {:>7.0f} {:>10.1f} {:>8.0f}", label, time * 1e3,
               100 * cost.milliseconds / std::max(total.milliseconds, 1e-9), megabytes, megabytes / time, millions,
               millions / time);
  };
  fmt::print("\n step         us     %        MB    GB/s      MFLOP  GFLOP/s  method: work -> result\n");
  for (size_t index = 0; index < costs.size(); ++index) {
    const Step& step = engine.steps()[index];
    print_cost(std::to_string(index), costs[index]);
    fmt::print("  {}: {} -> {}\n", step.method, step.summary, step.result);
  }
  print_cost("all", total);
  fmt::print("\n");
}

void print_json(const Session& session, const std::vector<double>& times, const std::vector<StepCost>& costs) {
  using Json = nlohmann::ordered_json;
  Json report{{"device", session.engine.device()},
              {"precision", session.engine.precision()},
              {"runs", times.size()},
              {"ms", percentile(times, 50)},
              {"min_ms", times.front()},
              {"p99_ms", percentile(times, 99)}};
  for (const HostArray& input : session.inputs) report["inputs"][input.name] = input.shape;
  for (size_t index = 0; index < costs.size(); ++index) {
    const Step& step = session.engine.steps()[index];
    report["steps"].push_back({{"summary", step.summary},
                               {"method", step.method},
                               {"result", step.result},
                               {"origin", step.origin},
                               {"ms", costs[index].milliseconds},
                               {"bytes", costs[index].bytes},
                               {"operations", costs[index].operations}});
  }
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

void bench(const Settings& settings) {
  Session session(settings);
  const Engine& engine = session.engine;
  for (const Port& port : engine.inputs()) {
    if (std::ranges::count(session.inputs, port.name, &HostArray::name) == 0)
      session.inputs.push_back(made_up_input(port));
  }
  std::vector<Array> inputs = views_of(session.inputs);
  std::vector<Tensor> uploaded;
  if (!settings.from_host) {
    for (Array& input : inputs) input = uploaded.emplace_back(engine.upload(input)).array(input.name);
  }
  const std::vector<double> times = time_runs(engine, inputs, settings);
  const std::vector<StepCost> costs = settings.profile ? engine.profile(inputs) : std::vector<StepCost>();

  if (settings.json) return print_json(session, times, costs);
  for (const Array& input : inputs) fmt::print("{} {}\n", input.name, type_of(input));
  fmt::print("{:.4f} ms on {} in {}: the median of {} runs; least {:.4f}, 99th percentile {:.4f}\n",
             percentile(times, 50), engine.device(), engine.precision(), times.size(), times.front(),
             percentile(times, 99));
  if (settings.profile) print_profile(engine, costs);
}

}  // namespace kiln::cli
