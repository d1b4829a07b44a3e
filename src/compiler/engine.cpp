#include "compiler/engine.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "base/cancellation.h"
#include "compiler/devices.h"
#include "compiler/foreign_files.h"
#include "compiler/precision_choice.h"
#include "compiler/precision_plan.h"
#include "compiler/profiles.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

/// OpenMP ends the process if it cannot start as many as it is asked for.
constexpr int kMostThreads = 1024;

/// Passes on at most one progress message a second, and none in the first, so that only long builds show progress.
/// Each is also a chance to cancel, which is the only one that a back end in another library has.
Log throttled(Log log) {
  const auto last = std::make_shared<std::atomic<Clock::time_point>>(Clock::now());
  return [log = std::move(log), last](Severity severity, const std::string& message) {
    if (severity == Severity::Progress) {
      stop_if_cancelled();
      Clock::time_point before = *last;
      if (Clock::now() - before < std::chrono::seconds(1) || !last->compare_exchange_strong(before, Clock::now()))
        return;
    }
    log(severity, message);
  };
}

/// The device is opened first, so that a wrong one is reported before a large model is read.
std::unique_ptr<Engine> build(const std::string& path, bool is_engine, EngineOptions options) {
  const Clock::time_point start = Clock::now();
  if (options.threads < 0 || options.threads > kMostThreads)
    fail("threads is {}. Use a number up to {}, or 0 for every core", options.threads, kMostThreads);
  if (options.memory_limit < 0)
    fail("memory_limit is {}. Use a number of bytes, or 0 for no limit", options.memory_limit);
  if (is_engine && !options.shapes.empty()) fail("the shapes of an engine file cannot be changed. Compile the model");
  std::ranges::copy(profiles_of(options.samples, options.strategy), std::back_inserter(options.profiles));
  options.log = throttled(std::move(options.log));
  const std::shared_ptr<Backend> backend = open_backend(options.device, options.log);
  auto engine = std::make_unique<Engine>(path, is_engine, Facilities(backend, options));
  options.log(Severity::Info, format("built {} for {} ({}) in {}, in {:.2f} s", path, device_name(backend->device()),
                                     backend->describe().at(0).second, engine->precision(),
                                     std::chrono::duration<double>(Clock::now() - start).count()));
  return engine;
}

/// One for each sample, then one for each profile. They point into the options.
std::vector<Example> examples_in(const EngineOptions& options, Backend& backend) {
  std::vector<Example> examples;
  for (const Sample& sample : options.samples) examples.push_back(Example::of(sample, backend));
  for (const Profile& profile : options.profiles) examples.push_back(Example::of(profile, backend));
  return examples;
}

std::vector<EngineFile> with_alternatives(EngineFile file) {
  std::vector<EngineFile> files = std::exchange(file.alternatives, {});
  files.insert(files.begin(), std::move(file));
  return files;
}

std::string to_string(const Assumptions& assumptions) {
  std::vector<std::string> parts;
  for (const auto& [name, assumption] : assumptions) {
    const Need need = assumption.need();
    parts.push_back(need == Need::Rank    ? format("\"{}\" of rank {}", name, assumption.shape.size())
                    : need == Need::Shape ? format("\"{}\" of shape {}", name, bracketed(assumption.shape))
                                          : format("\"{}\" = {}", name, bracketed(*assumption.values)));
  }
  return join(parts, " and ");
}

}  // namespace

std::unique_ptr<Engine> Engine::compile(const std::string& path, const EngineOptions& options) {
  return build(path, is_engine_file(path), options);
}

std::unique_ptr<Engine> Engine::load(const std::string& path, const EngineOptions& options) {
  if (!is_engine_file(path)) refuse_foreign_file(path);
  return build(path, true, options);
}

Engine::Engine(const std::string& path, bool is_engine_file, Facilities facilities)
    : facilities_(std::move(facilities)) {
  if (is_engine_file) {
    for (EngineFile& file : with_alternatives(EngineFile::read(path))) {
      if (facilities_.options.ignore_stored_code) file.cache.clear();
      if (file.options.erase(kUnbuilt) == 0 || !file.profiles.empty() || !facilities_.options.profiles.empty()) {
        add_variant(std::move(file));
        continue;
      }
      const std::unique_ptr<Graph> graph = file.graph();
      const Signature signature(*graph);
      inputs_ = signature.inputs();
      outputs_ = signature.outputs();
      unbuilt_ = std::move(file);
    }
  } else {
    build_from_model(path);
  }
  if (!variants_.empty()) {
    inputs_ = variants_.front()->signature().inputs();
    outputs_ = variants_.front()->signature().outputs();
  }

  if (is_engine_file && main() && !facilities_.options.keep_fp32.empty())
    check_pins(*main()->file().graph(), facilities_.options.keep_fp32);
  facilities_.options.samples.clear();
  facilities_.options.next_sample = nullptr;
}

void Engine::build_from_model(const std::string& path) {
  const EngineOptions& options = facilities_.options;
  Source source(path);
  std::vector<Example> examples = examples_in(options, *backend());
  if (examples.empty()) examples.emplace_back(std::vector<Argument>(), *backend());
  for (const Example& example : examples) {
    if (find_variant(example)) continue;
    try {
      add_variant(source.import(options, example));
    } catch (const Undecided& undecided) {
      needs_ = undecided.needs;
      inputs_.clear();
      outputs_.clear();
      for (const auto& [name, type] : undecided.inputs) inputs_.push_back({name, type});
      for (const auto& [name, type] : undecided.outputs) outputs_.push_back({name, type});
    }
  }
  if (variants_.empty() || !variants_.front()->file().assumptions.empty()) source_.emplace(source).pin();
}

std::shared_ptr<const Variant> Engine::add_variant(EngineFile file, const Example* first_call) const {
  const EngineOptions& options = facilities_.options;
  Facilities facilities = facilities_;
  if (!options.profiles.empty()) file.profiles = options.profiles;
  if (options.ignore_padding) file.options["ignore_padding"] = "1";
  if (options.strict) file.options["strict"] = "1";
  if (options.strict && file.profiles.empty())
    fail("strict needs profiles or samples, to say which shapes are allowed");
  // Those of other ranks are for other variants.
  std::erase_if(file.profiles,
                [&](const Profile& each) { return Example::of(each, *backend()).breaks(file.assumptions); });
  if (options.strict && file.profiles.empty())
    fail("the engine is strict, and no profile has {}. Add one, or build without strict", to_string(file.assumptions));
  if (first_call != nullptr && file.profiles.empty()) file.profiles = {first_call->profile()};
  std::erase_if(facilities.options.samples,
                [&](const Sample& each) { return Example::of(each, *backend()).breaks(file.assumptions); });
  replace_weights(file, refitted_);
  file = settle_precision(std::move(file), facilities);
  auto variant = std::make_shared<const Variant>(std::move(file), std::move(facilities));

  std::shared_ptr<const Variant> evicted;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  if (first_call != nullptr && variants_.size() >= kMostVariants) {
    evicted = variants_[kMostVariants / 2];  // The earliest stay, since profiles and samples asked for them.
    variants_.erase(variants_.begin() + kMostVariants / 2);
  }
  return variants_.emplace_back(std::move(variant));
}

Engine::Variants Engine::variants() const {
  const std::lock_guard lock(mutex_);
  return variants_;
}

std::shared_ptr<const Variant> Engine::main() const {
  const std::lock_guard lock(mutex_);
  return variants_.empty() ? nullptr : variants_.front();
}

std::shared_ptr<const Variant> Engine::required_main() const {
  if (std::shared_ptr<const Variant> variant = main()) return variant;
  if (unbuilt_) fail("the engine waits for shapes to tune for. Give it a profile or a sample, or run it first");
  const auto& [input, need] = *needs_.begin();
  fail("input \"{}\": the graph depends on its {}, so there is none yet. Give it a {}sample, or run the engine first",
       input,
       need == Need::Rank    ? "rank"
       : need == Need::Shape ? "shape"
                             : "values",
       need == Need::Values ? "" : "profile or a ");
}

Precision Engine::precision() const {
  const std::shared_ptr<const Variant> variant = main();
  return variant ? variant->file().precision
                 : facilities_.options.precision.value_or(unbuilt_ ? unbuilt_->precision : Precision::FP32);
}

std::shared_ptr<const Variant> Engine::find_variant(const Example& example) const {
  for (const std::shared_ptr<const Variant>& variant : variants()) {
    if (example.meets(variant->file().assumptions)) return variant;
  }
  return nullptr;
}

std::shared_ptr<const Variant> Engine::variant_for(const Request& request) const {
  check_survived_fork(backend()->device());
  if (std::shared_ptr<const Variant> first = main(); first && first->file().assumptions.empty()) return first;

  std::vector<const Argument*> arranged;
  arrange(request.inputs, inputs_, "input", arranged);
  std::vector<Argument> named;
  for (const Argument* input : arranged) {
    const std::string& name = inputs_[named.size()].name;
    if (input == nullptr) fail("input \"{}\" is missing", name);
    named.emplace_back(*input).name = name.c_str();
  }
  const Example example(std::move(named), *backend(), request.stream);
  if (std::shared_ptr<const Variant> variant = find_variant(example)) return variant;

  const std::lock_guard lock(building_);
  if (std::shared_ptr<const Variant> variant = find_variant(example)) return variant;
  if (!source_ && !unbuilt_) {
    std::vector<std::string> cases;
    for (const auto& variant : variants()) cases.push_back(to_string(variant->file().assumptions));
    fail("the engine file has graphs only for {}. Compile the model with samples of these inputs too",
         join(cases, "; "));
  }
  if (backend()->is_capturing(request.stream)) fail("these inputs need a build. Run them once before the capture");
  const CancellationScope cancellation(request.is_cancelled);
  return add_variant(unbuilt_ ? *unbuilt_ : source_->import(facilities_.options, example), &example);
}

std::vector<Tensor> Engine::run(const Request& request) const try {
  return variant_for(request)->run(request);
} catch (const OutOfMemory&) {
  const Variants all = variants();
  if (all.size() < 2) throw;
  for (const auto& variant : all) variant->free_idle_runners();
  return variant_for(request)->run(request);
}

void Engine::save(const std::string& path) const {
  required_main();
  const Variants all = variants();
  EngineFile file = all.front()->file();
  for (const auto& other : std::span(all).subspan(1)) file.alternatives.push_back(other->file());
  file.write(path);
}

/// Each file has the cache of the variant that it follows, so nothing is compiled or tuned again.
void Engine::replace_variants(std::vector<EngineFile> files) {
  check_survived_fork(backend()->device());
  Variants rebuilt;
  for (EngineFile& file : files) rebuilt.push_back(std::make_shared<const Variant>(std::move(file), facilities_));
  const std::lock_guard lock(mutex_);
  variants_.swap(rebuilt);
}

void Engine::refit(const NamedTensors& weights) {
  const std::lock_guard lock(building_);
  const NamedTensors checked = check_weights(replaceable_weights(required_main()->file()), weights);
  std::vector<EngineFile> files;
  for (const auto& variant : variants()) replace_weights(files.emplace_back(variant->file()), checked);
  replace_variants(std::move(files));
  if (!source_) return;
  for (const auto& [name, tensor] : checked) refitted_[name] = tensor;
}

void Engine::refit(const std::string& path) try {
  const std::lock_guard lock(building_);
  required_main();
  const bool is_engine = is_engine_file(path);
  const std::vector<EngineFile> stored =
      is_engine ? with_alternatives(EngineFile::read(path)) : std::vector<EngineFile>();
  std::vector<EngineFile> files;
  for (const auto& variant : variants()) {
    EngineFile& file = files.emplace_back(variant->file());
    EngineOptions options = facilities_.options;
    options.shapes = shapes_of(variant->signature());
    const auto match = std::ranges::find(stored, file.assumptions, &EngineFile::assumptions);
    if (is_engine && match == stored.end()) fail("it has no graph for {}", to_string(file.assumptions));
    EngineFile other = is_engine ? *match : Source(path).import(options, file.assumptions);
    check_same_ports(variant->signature(), Signature(*other.graph()));
    file.graph_text = std::move(other.graph_text);
    file.weights = std::move(other.weights);
  }
  replace_variants(std::move(files));
  refitted_.clear();
  if (source_ && !is_engine) source_.emplace(path).pin();
  if (is_engine) source_.reset();
} catch (const OutOfMemory&) {
  throw;
} catch (const Undecided& undecided) {
  fail("cannot refit from {}: {}", path, undecided.what());
} catch (const Failure& failure) {
  fail("cannot refit from {}: {}", path, failure.what());
}

}  // namespace kiln
