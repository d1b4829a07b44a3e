#include <algorithm>
#include <format>
#include <numeric>
#include <print>
#include <ranges>

#include "results.h"
#include "timing.h"

namespace kiln::cli {
namespace {

Json statistics_of(const std::vector<double>& times, const Settings& settings) {
  Json json{{"min", std::ranges::min(times)},
            {"mean", std::reduce(times.begin(), times.end()) / static_cast<double>(times.size())},
            {"median", percentile(times, 50)}};
  for (const double percent : settings.percentiles) json[std::format("p{}", percent)] = percentile(times, percent);
  json["max"] = std::ranges::max(times);
  return json;
}

HostArray downloaded(const Port& port, const Tensor& tensor) {
  HostArray array{port.name, tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}};
  array.bytes.resize(element_count(tensor.array()) * kiln_dtype_size(array.dtype));
  tensor.download(array.bytes.data());
  return array;
}

/// The copies alone, and a whole run on host arrays, which overlaps them with their staging.
void time_transfers(const Session& session, const Settings& settings, Json& times) {
  const Engine& engine = session.engine;
  const std::vector<Array> inputs = views_of(session.inputs);
  const std::vector<Tensor> results = engine.run(Placed(session).inputs);
  std::vector<HostArray> copies;
  copies.reserve(results.size());
  for (const Tensor& result : results) copies.push_back(downloaded(engine.outputs()[copies.size()], result));
  const auto upload = [&] {
    for (const Array& input : inputs) engine.upload(input);
  };
  const auto download = [&] {
    for (size_t index = 0; index < results.size(); ++index) results[index].download(copies[index].bytes.data());
  };
  times["host_to_device"] = statistics_of(time_briefly(upload), settings);
  times["device_to_host"] = statistics_of(time_briefly(download), settings);
  if (!settings.from_host) times["host_to_host"] = statistics_of(time_briefly([&] { engine.run(inputs); }), settings);
}

void print_times(const Json& result, const Session& session) {
  for (const HostArray& input : session.inputs) std::println("{} {}", input.name, type_of(input.view()));
  std::print("{:.1f} runs a second on {} in {}, over {} runs on {} stream{}\n\n{:<16}",
             result["throughput"].get<double>(), session.engine.device(), session.engine.precision(),
             result["runs"].get<int>(), result["streams"].get<int>(), result["streams"] == 1 ? "" : "s",
             "milliseconds");
  for (const auto& column : result["times_ms"]["latency"].items()) std::print(" {:>10}", column.key());
  for (const auto& row : result["times_ms"].items()) {
    std::string label = row.key();
    std::ranges::replace(label, '_', ' ');
    std::print("\n{:<16}", label);
    for (const double milliseconds : row.value()) std::print(" {:>10.4f}", milliseconds);
  }
  std::println();
}

void print_profile(const Json& result) {
  std::print("\nThe device's limits: {:.0f} GB/s", result["limits"]["bytes_per_second"].get<double>() / 1e9);
  for (const auto& rate : result["limits"]["operations_per_second"].items())
    std::print(", {:.0f} GFLOP/s in {}", rate.value().get<double>() / 1e9, rate.key());

  Json total;
  for (const char* key : {"ms", "bytes", "operations", "memory_floor_ms", "arithmetic_floor_ms"}) {
    double sum = 0;
    for (const Json& step : result["steps"]) sum += step[key].get<double>();
    total[key] = sum;
  }
  const auto print_cost = [&](const std::string& label, const Json& cost) {
    const double time = cost["ms"];
    const auto per_time = [&](const char* key, double scale) {
      return time > 0 ? scale * cost[key].get<double>() / time : 0;
    };
    std::print("\n{:>5} {:>10.1f} {:>5.1f} {:>9.2f} {:>7.0f} {:>5.0f}% {:>10.1f} {:>8.0f} {:>5.0f}%", label, time * 1e3,
               100 * time / std::max(total["ms"].get<double>(), 1e-9), cost["bytes"].get<double>() / 1e6,
               per_time("bytes", 1e-6), per_time("memory_floor_ms", 100), cost["operations"].get<double>() / 1e6,
               per_time("operations", 1e-6), per_time("arithmetic_floor_ms", 100));
  };
  std::print(
      "\n\n step         us     %        MB    GB/s  limit      MFLOP  GFLOP/s  limit  type  method: work -> result");
  for (int number = 0; const Json& step : result["steps"]) {
    print_cost(std::to_string(number++), step);
    const auto text = [&](const char* key) { return step[key].get<std::string>(); };
    std::print("  {:<4}  {}: {} -> {}", text("precision"), text("method"), text("summary"), text("result"));
  }
  print_cost("all", total);
  std::println();
}

// The next three have the layouts of trtexec's files.

Json exported_times(const Timing& timing) {
  Json list = Json::array();
  for (const auto& [start, enqueue, latency] : timing.runs) {
    list.push_back({{"startEnqMs", start},
                    {"endEnqMs", start + enqueue},
                    {"startComputeMs", start},
                    {"endComputeMs", start + latency},
                    {"computeMs", latency},
                    {"latencyMs", latency}});
  }
  return list;
}

Json exported_profile(const Json& steps) {
  double total = 1e-12;
  for (const Json& step : steps) total += step["ms"].get<double>();
  Json list = Json::array({{{"count", 1}}});
  for (const Json& step : steps) {
    const double time = step["ms"];
    const std::string name = step["origin"].get<std::string>() + ": " + step["summary"].get<std::string>();
    list.push_back({{"name", name},
                    {"timeMs", time},
                    {"averageMs", time},
                    {"medianMs", time},
                    {"percentage", 100 * time / total}});
  }
  return list;
}

Json exported_outputs(const Session& session) {
  Json list = Json::array();
  for (const Tensor& tensor : session.engine.run(views_of(session.inputs))) {
    const HostArray array = downloaded(session.engine.outputs()[list.size()], tensor);
    Json values = Json::array();
    for (size_t index = 0; index < element_count(array.view()); ++index)
      std::visit([&](auto value) { values.push_back(value); }, array.element(index));
    list.push_back({{"name", array.name},
                    {"dimensions", std::format("{:s}", array.shape | std::views::transform([](int64_t size) {
                                                         return std::to_string(size);
                                                       }) | std::views::join_with('x'))},
                    {"values", values}});
  }
  return list;
}

/// An engine that is only timed needs no good scales, so its own inputs will do to calibrate it.
Session open_for_timing(const Settings& settings) try { return Session(settings); } catch (const Error&) {
  const bool is_quantized = settings.precision == "int8" || settings.precision == "fp8";
  if (!is_quantized || !settings.output.empty() || !settings.samples.empty() || !settings.calibration_table.empty())
    throw;
  Settings plain = settings;
  plain.precision.clear();
  Session probe(plain);
  probe.make_up_inputs(plain);
  std::println(stderr, "tensorkiln: warning: with no --samples, it is calibrated on the inputs that are timed");
  return Session(settings, views_of(probe.inputs));
}

Json measure(const Session& session, const Settings& settings) {
  const Engine& engine = session.engine;
  const Placed placed(session);
  const Timing timing = time_runs(engine, settings.from_host ? views_of(session.inputs) : placed.inputs, settings);
  if (!settings.times_file.empty()) write_file(settings.times_file, to_text(exported_times(timing)), settings);

  Json times{{"latency", statistics_of(timing.all(&TimedRun::latency), settings)}};
  if (engine.device() != "cpu") {
    times["enqueue"] = statistics_of(timing.all(&TimedRun::enqueue), settings);
    if (settings.times_transfers) time_transfers(session, settings, times);
  }
  Json result = describe_run(session);
  result.update({{"runs", timing.runs.size()},
                 {"streams", settings.streams},
                 {"throughput", timing.runs_per_second},
                 {"ms", times["latency"]["median"]},
                 {"times_ms", times}});

  if (settings.profile || !settings.profile_file.empty()) {
    const Json report = report_on(engine, placed.inputs);
    if (settings.profile) result.update({{"limits", report["limits"]}, {"steps", report["steps"]}});
    if (!settings.profile_file.empty())
      write_file(settings.profile_file, to_text(exported_profile(report["steps"])), settings);
  }
  if (settings.prints_outputs) result["outputs"] = exported_outputs(session);
  if (!settings.outputs_file.empty())
    write_file(settings.outputs_file, to_text(exported_outputs(session), -1), settings);
  return result;
}

}  // namespace

void bench(const Settings& settings) {
  for (const std::string& path :
       {settings.times_file, settings.profile_file, settings.steps_file, settings.outputs_file}) {
    if (!path.empty()) check_writable(path, settings);
  }
  if (!settings.output.empty()) check_engine_path(settings.output, settings);
  Session session = open_for_timing(settings);
  const Engine& engine = session.engine;
  if (!settings.output.empty()) engine.save(settings.output);
  export_steps(engine, settings);
  if (!settings.skips_runs) session.make_up_inputs(settings);
  Json result = settings.skips_runs ? describe_run(session) : measure(session, settings);

  if (settings.json) {
    if (settings.steps && !result.contains("steps")) result["steps"] = list_steps(engine);
    return print_json(result);
  }
  if (settings.steps) print_steps(engine);
  if (settings.skips_runs) return;
  print_times(result, session);
  if (settings.profile) print_profile(result);
  for (const Json& output : result["outputs"]) {
    std::println("\n{} ({})\n{}", output["name"].get<std::string>(), output["dimensions"].get<std::string>(),
                 to_text(output["values"], -1));
  }
}

}  // namespace kiln::cli
