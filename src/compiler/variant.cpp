#include "compiler/variant.h"

#include <algorithm>

#include "base/host_memory.h"
#include "compiler/budget.h"
#include "compiler/build_cache.h"
#include "compiler/precision_plan.h"
#include "compiler/profiles.h"
#include "compiler/staging.h"
#include "ir/control.h"
#include "ir/region.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "stages/cut.h"

namespace kiln {
namespace {

Target target_for(const EngineFile& file, const Graph& canonical, const Backend& backend,
                  const std::shared_ptr<const ShapeReader>& reader = nullptr) {
  Target target = planned_target(file, backend);
  if (!file.profiles.empty()) target.optimum = choose_optima(Signature(canonical, reader), file.profiles).front();
  return target;
}

/// A graph with control nodes stays as it is. Its stages are lowered as they are compiled.
std::unique_ptr<Graph> lowered_graph(const EngineFile& file, const Backend& backend, const Log& log,
                                     std::shared_ptr<const ShapeReader>& reader) {
  log(Severity::Progress, "fusing the graph into steps");
  std::unique_ptr<Graph> graph = file.graph();
  for (const Values& ports : {graph->inputs(), graph->output_values()}) {
    if (const auto port = std::ranges::find(ports, DType::F8, &Value::dtype); port != ports.end())
      fail("{}: an 8-bit float cannot be an input or output. Cast it inside the model", port->producer().origin());
  }
  quantize_as_planned(*graph, file, backend);
  reader = ShapeReader::take_from(graph);
  if (has_control(*graph)) return graph;
  Target target = target_for(file, *graph, backend, reader);
  target.ignores_padding = file.options.contains("ignore_padding");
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

Facilities::Facilities(std::shared_ptr<Backend> opened, EngineOptions given)
    : backend(std::move(opened)), options(std::move(given)), allocate(options.allocator) {
  if (!allocate) {
    allocate = [backend = backend](int64_t bytes) {
      try {
        return backend->reserve(bytes);
      } catch (const OutOfHostMemory& error) {
        throw OutOfMemory(error.what());  // So that idle runners make way.
      }
    };
  }
  working_memory = options.memory_limit > 0 ? limited(allocate, options.memory_limit) : allocate;
}

/// Holds a runner for one run.
class Variant::Lease {
 public:
  explicit Lease(const Variant& variant) : variant_(variant) {
    if (const std::lock_guard lock(variant.mutex_); !variant.idle_.empty()) {
      held_.splice(held_.begin(), variant.idle_, variant.idle_.begin());
    }
    if (held_.empty()) held_.push_back(variant.make_runner());
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::lock_guard lock(variant_.mutex_);
    variant_.idle_.splice(variant_.idle_.begin(), held_);
  }

  Runner* operator->() { return held_.front().get(); }

 private:
  const Variant& variant_;
  Runners held_;
};

Variant::Variant(EngineFile file, Facilities facilities)
    : file_(std::move(file)),
      facilities_(std::move(facilities)),
      lowered_(lowered_graph(file_, *facilities_.backend, facilities_.options.log, reader_)),
      signature_(*lowered_, reader_, file_.options.contains("strict") ? file_.profiles : std::vector<Profile>()) {
  const EngineOptions& options = facilities_.options;
  const std::vector<Bindings> optima = choose_optima(signature_, file_.profiles);
  optimum_ = optima.front();
  options.log(Severity::Progress, "compiling the steps");
  BuildCache cache(file_.cache, options.cache_folder.value_or(default_cache_folder()));
  const CompileSettings settings{.precision = base_precision(file_.precision, *facilities_.backend),
                                 .optimum = optimum_,
                                 .other_optima = {optima.begin() + 1, optima.end()},
                                 .threads = options.threads,
                                 .cache = &cache,
                                 .log = options.log,
                                 .allocate = facilities_.allocate};
  Backend& backend = *facilities_.backend;
  program_ = has_control(*lowered_)
                 ? compile_staged(*lowered_, backend, target_for(file_, *lowered_, backend), settings)
                 : backend.compile(*lowered_, settings);
  cache.trim();
}

std::unique_ptr<Runner> Variant::make_runner() const {
  return std::make_unique<Runner>(signature_, *facilities_.backend, *program_, facilities_.working_memory,
                                  [this] { free_idle_runners(); });
}

void Variant::free_idle_runners() const {
  Runners idle;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  idle.swap(idle_);
}

std::vector<Tensor> Variant::run(const Request& request) const try {
  return Lease(*this)->run(request);
} catch (const Overflow& overflow) {
  return wider(overflow).run(request);
}

const Variant& Variant::wider(const Overflow& overflow) const {
  const std::lock_guard lock(widening_);
  const std::string remedy =
      wider_ ? "" : ". To avoid the second run, build with the precision \"auto\" and such inputs as samples";
  facilities_.options.log(
      wider_ ? Severity::Debug : Severity::Warning,
      format("{}. This run, and any other that overflows, is repeated with fp32 storage{}", overflow.what(), remedy));
  // It rounds the operands of products no more than fp16 does.
  if (!wider_) wider_ = std::make_unique<Variant>(at_precision(file_, Precision::TF32), facilities_);
  return *wider_;
}

int64_t Variant::working_bytes(const Request& request) const {
  return Lease(*this)->prepare(request).plan->working_bytes();
}

std::vector<StepCost> Variant::profile(const Request& request) const {
  const auto [sizes, milliseconds] = Lease(*this)->profile(request);
  const bool is_staged = has_control(*lowered_);
  std::vector<StepCost> costs;
  for (const StepDescription& step : steps()) {
    // A step that did not run may have sizes that were never found.
    if (is_control(step.node) || (milliseconds.at(costs.size()) == 0 && is_staged)) {
      costs.push_back({});
      continue;
    }
    const Region region(*step.node);
    costs.push_back({milliseconds.at(costs.size()), bytes_moved(region, sizes), region.operations().range(sizes).high});
  }
  return costs;
}

std::string Variant::graph_text(bool lowered) const {
  constexpr TextOptions kReadable{.bodies = false};
  if (lowered && has_control(*lowered_)) return stages_text(*program_);
  return lowered ? to_text(*lowered_, kReadable) : to_text(*file_.graph(), kReadable);
}

}  // namespace kiln
