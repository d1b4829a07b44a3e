#include "compiler/engine.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "compiler/devices.h"
#include "compiler/formats.h"
#include "compiler/profiles.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

/// Passes on at most one progress message a second, and none in the first, so that only long builds show progress.
Log throttled(Log log) {
  const auto last = std::make_shared<std::atomic<Clock::time_point>>(Clock::now());
  return [log = std::move(log), last](Severity severity, const std::string& message) {
    if (severity == Severity::Progress) {
      Clock::time_point before = *last;
      if (Clock::now() - before < std::chrono::seconds(1) || !last->compare_exchange_strong(before, Clock::now()))
        return;
    }
    log(severity, message);
  };
}

EngineFile import_model(const std::string& path, const EngineOptions& options) {
  const std::unique_ptr<Graph> graph = import_graph(path, options);
  options.log(Severity::Progress, "simplifying the graph");
  canonicalize(*graph);
  return EngineFile::from_graph(*graph);
}

/// The device is opened first, so that a wrong one is reported before a large model is read.
std::unique_ptr<Engine> build(const std::string& path, bool is_engine, EngineOptions options) {
  const Clock::time_point start = Clock::now();
  if (options.threads < 0) fail("threads is {}. Use a positive number, or 0 for every core", options.threads);
  if (options.memory_limit < 0)
    fail("memory_limit is {}. Use a number of bytes, or 0 for no limit", options.memory_limit);
  std::ranges::copy(profiles_of(options.samples, options.strategy), std::back_inserter(options.profiles));
  options.log = throttled(std::move(options.log));
  const std::shared_ptr<Backend> backend = open_backend(options.device, options.log);
  auto engine =
      std::make_unique<Engine>(is_engine ? EngineFile::read(path) : import_model(path, options), backend, options);
  options.log(Severity::Info, format("built {} for {} ({}) in {}, in {:.2f} s", path, device_name(backend->device()),
                                     backend->describe().at(0).second, engine->precision(),
                                     std::chrono::duration<double>(Clock::now() - start).count()));
  return engine;
}

EngineFile with_options(EngineFile file, const EngineOptions& options) {
  file.precision = options.precision.value_or(file.precision);
  if (!options.profiles.empty()) file.profiles = options.profiles;
  if (options.strict) file.options["strict"] = "1";
  if (options.strict && file.profiles.empty())
    fail("strict needs profiles or samples, to say which shapes are allowed");
  return file;
}

}  // namespace

std::unique_ptr<Engine> Engine::compile(const std::string& path, const EngineOptions& options) {
  return build(path, is_engine_file(path), options);
}

std::unique_ptr<Engine> Engine::load(const std::string& path, const EngineOptions& options) {
  return build(path, true, options);
}

Engine::Engine(EngineFile file, std::shared_ptr<Backend> backend, const EngineOptions& options)
    : facilities_(std::move(backend), options),
      variant_(std::make_shared<Variant>(with_options(std::move(file), options), facilities_)) {}

}  // namespace kiln
