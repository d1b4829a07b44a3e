#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "compiler/context.h"
#include "compiler/signature.h"
#include "runtime/backend.h"
#include "runtime/engine_file.h"

namespace kiln {

struct EngineOptions {
  std::string device = "auto";
  /// These two replace an engine file's own.
  std::optional<Precision> precision;
  std::vector<Profile> profiles;
  int threads = 0;
  /// With no value, the default folder. Empty text for none.
  std::optional<std::string> cache_folder;
  Log log = [](Severity, const std::string&) {};
};

struct StepCost {
  double milliseconds;
  int64_t bytes;  ///< Read and written, counting each element once.
  int64_t operations;
};

/// A model built for one device. Every method is thread-safe.
class Engine {
 public:
  /// Takes a model or an engine file.
  static std::unique_ptr<Engine> compile(const std::string& path, const EngineOptions& options);
  /// Takes only an engine file.
  static std::unique_ptr<Engine> load(const std::string& path, const EngineOptions& options);
  Engine(EngineFile file, std::shared_ptr<Backend> backend, const EngineOptions& options);

  /// The outputs, by position. Those that the request has memory for only borrow it.
  std::vector<Tensor> run(const Request& request) const;
  /// Runs, then times each of `steps()`.
  std::vector<StepCost> profile(const Request& request) const;
  void save(const std::string& path) const { file_.write(path); }

  const Signature& signature() const { return signature_; }
  const Bindings& optimum() const { return optimum_; }
  Precision precision() const { return file_.precision; }
  const std::shared_ptr<Backend>& backend() const { return backend_; }
  std::vector<StepDescription> steps() const { return program_->steps(); }
  /// The canonical or the lowered graph, for people to read.
  std::string graph_text(bool lowered) const;

 private:
  class Lease;

  EngineFile file_;
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<Graph> lowered_;
  Signature signature_;
  Bindings optimum_;
  std::unique_ptr<Program> program_;
  mutable std::mutex mutex_;         // Guards idle_, and is never held during a run.
  mutable std::list<Context> idle_;  // The most recently used first.
};

}  // namespace kiln
