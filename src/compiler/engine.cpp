#include "compiler/engine.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/error.h"
#include "compiler/build_cache.h"
#include "compiler/devices.h"
#include "compiler/formats.h"
#include "ir/region.h"
#include "ir/text.h"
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
  const std::unique_ptr<Graph> graph = import_graph(path, options.profiles);
  options.log(Severity::Progress, "simplifying the graph");
  canonicalize(*graph);
  return EngineFile::from_graph(*graph);
}

/// The device is opened first, so that a wrong one is reported before a large model is read.
std::unique_ptr<Engine> build(const std::string& path, bool is_engine, EngineOptions options) {
  const Clock::time_point start = Clock::now();
  if (options.threads < 0) fail("threads is {}. Use a positive number, or 0 for every core", options.threads);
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
  return file;
}

/// Every profile is checked, and the first is tuned for.
Bindings choose_optimum(const Signature& signature, const std::vector<Profile>& profiles) try {
  for (size_t index = 1; index < profiles.size(); ++index) signature.optimum(profiles[index]);
  return signature.optimum(profiles.empty() ? Profile() : profiles.front());
} catch (const Failure& failure) {
  if (!profiles.empty()) fail("a profile or sample does not fit the model: {}", failure.what());
  fail("no valid input shapes were found to tune for, so give some as a profile or sample. At the best guess, {}",
       failure.what());
}

std::unique_ptr<Graph> lowered_graph(const EngineFile& file, const Backend& backend, const Log& log) {
  log(Severity::Progress, "fusing the graph into steps");
  std::unique_ptr<Graph> graph = file.graph();
  Target target = backend.target(file.precision);
  if (!file.profiles.empty()) target.optimum = choose_optimum(Signature(*graph), file.profiles);
  lower(*graph, target);
  return graph;
}

int64_t bytes_moved(const Region& region, const Bindings& sizes) {
  const auto count = [&](Value value) { return value.count().range(sizes).high; };
  int64_t bytes = 0;
  for (const Value output : region.node().outputs()) bytes += count(output) * byte_size(output.dtype());
  for (const Value input : region.body().inputs()) {
    int64_t read = 0;  // A Gather or Slice reads only what it gives.
    for (const Node* user : input.users()) {
      read += count(user->op() == Op::Gather || user->op() == Op::Slice ? user->output() : input);
    }
    bytes +=
        (input.users().empty() ? count(input) : std::min(read, count(input))) * byte_size(region.outer(input).dtype());
  }
  return bytes;
}

}  // namespace

/// Holds a context for one run: an idle one, or a new one if all are busy.
class Engine::Lease {
 public:
  explicit Lease(const Engine& engine) : engine_(engine) {
    if (const std::lock_guard lock(engine.mutex_); !engine.idle_.empty()) {
      held_.splice(held_.begin(), engine.idle_, engine.idle_.begin());
    }
    if (held_.empty()) held_.emplace_back(engine.signature_, *engine.backend_, *engine.program_);
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::lock_guard lock(engine_.mutex_);
    engine_.idle_.splice(engine_.idle_.begin(), held_);
  }

  Context* operator->() { return &held_.front(); }

 private:
  const Engine& engine_;
  std::list<Context> held_;
};

std::unique_ptr<Engine> Engine::compile(const std::string& path, const EngineOptions& options) {
  return build(path, is_engine_file(path), options);
}

std::unique_ptr<Engine> Engine::load(const std::string& path, const EngineOptions& options) {
  return build(path, true, options);
}

Engine::Engine(EngineFile file, std::shared_ptr<Backend> backend, const EngineOptions& options)
    : file_(with_options(std::move(file), options)),
      backend_(std::move(backend)),
      lowered_(lowered_graph(file_, *backend_, options.log)),
      signature_(*lowered_),
      optimum_(choose_optimum(signature_, file_.profiles)) {
  options.log(Severity::Progress, "compiling the steps");
  BuildCache cache(file_.cache, options.cache_folder.value_or(default_cache_folder()));
  program_ = backend_->compile(*lowered_, {.precision = file_.precision,
                                           .optimum = optimum_,
                                           .threads = options.threads,
                                           .cache = &cache,
                                           .log = options.log});
  cache.trim();
}

std::vector<Tensor> Engine::run(const Request& request) const { return Lease(*this)->run(request); }

std::vector<StepCost> Engine::profile(const Request& request) const {
  const auto [sizes, milliseconds] = Lease(*this)->profile(request);
  std::vector<StepCost> costs;
  for (const StepDescription& step : steps()) {
    const Region region(*step.node);
    costs.push_back({milliseconds.at(costs.size()), bytes_moved(region, sizes), region.operations().range(sizes).high});
  }
  return costs;
}

std::string Engine::graph_text(bool lowered) const {
  constexpr TextOptions kReadable{.bodies = false};
  return lowered ? to_text(*lowered_, kReadable) : to_text(*file_.graph(), kReadable);
}

}  // namespace kiln
