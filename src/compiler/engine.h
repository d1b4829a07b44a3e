#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "compiler/variant.h"

namespace kiln {

/// A model built for one device. Every method is thread-safe.
class Engine {
 public:
  /// Takes a model or an engine file.
  static std::unique_ptr<Engine> compile(const std::string& path, const EngineOptions& options);
  /// Takes only an engine file.
  static std::unique_ptr<Engine> load(const std::string& path, const EngineOptions& options);
  Engine(EngineFile file, std::shared_ptr<Backend> backend, const EngineOptions& options);

  /// The outputs, by position. Those that the request has memory for only borrow it.
  std::vector<Tensor> run(const Request& request) const { return variant_for(request)->run(request); }
  void save(const std::string& path) const { main()->file().write(path); }

  /// The variant that runs these inputs.
  std::shared_ptr<const Variant> variant_for(const Request& /*request*/) const { return main(); }
  /// The variant that descriptions are of.
  std::shared_ptr<const Variant> main() const { return variant_; }
  const std::vector<Port>& inputs() const { return variant_->signature().inputs(); }
  const std::vector<Port>& outputs() const { return variant_->signature().outputs(); }
  Precision precision() const { return variant_->file().precision; }
  const std::shared_ptr<Backend>& backend() const { return facilities_.backend; }

 private:
  Facilities facilities_;
  std::shared_ptr<const Variant> variant_;
};

}  // namespace kiln
