#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "compiler/options.h"
#include "compiler/runner.h"

namespace kiln {

struct StepCost {
  double milliseconds;
  int64_t bytes;  ///< Read and written, counting each element once.
  int64_t operations;
};

/// What an engine's variants have in common.
struct Facilities {
  Facilities(std::shared_ptr<Backend> opened, EngineOptions given);

  std::shared_ptr<Backend> backend;
  EngineOptions options;
  Allocator allocate;        ///< The caller's, or else the back end's.
  Allocator working_memory;  ///< The same, within the limit.
};

/// One canonical graph with one set of weights, compiled for one device. Every method is thread-safe.
class Variant {
 public:
  Variant(EngineFile file, Facilities facilities);

  /// Runs on an idle runner, or on a new one if all are busy. After an overflow, it runs again with fp32 storage.
  std::vector<Tensor> run(const Request& request) const;
  /// Runs, then times each of `steps()`.
  std::vector<StepCost> profile(const Request& request) const;
  /// The working memory that a run takes.
  int64_t working_bytes(const Request& request) const;
  /// The variant must outlive it.
  std::unique_ptr<Runner> make_runner() const;

  void free_idle_runners() const;

  const Facilities& facilities() const { return facilities_; }
  const EngineFile& file() const { return file_; }
  const Signature& signature() const { return signature_; }
  const Bindings& optimum() const { return optimum_; }
  std::vector<StepDescription> steps() const { return program_->steps(); }
  /// The canonical or the lowered graph, for people to read.
  std::string graph_text(bool lowered) const;

 private:
  class Lease;
  using Runners = std::list<std::unique_ptr<Runner>>;

  /// Built when it is first needed.
  const Variant& wider(const Overflow& overflow) const;

  EngineFile file_;
  Facilities facilities_;
  std::shared_ptr<const ShapeReader> reader_;
  std::unique_ptr<Graph> lowered_;
  Signature signature_;
  Bindings optimum_;
  std::unique_ptr<Program> program_;
  mutable std::mutex mutex_;  // Guards idle_, and is never held during a run.
  mutable Runners idle_;      // The most recently used first.
  mutable std::mutex widening_;
  mutable std::unique_ptr<const Variant> wider_;
};

}  // namespace kiln
