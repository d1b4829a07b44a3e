#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "compiler/refit.h"
#include "compiler/source.h"
#include "compiler/variant.h"

namespace kiln {

/// A model built for one device. It has one variant, unless the graph depends on the ranks or values of inputs: then it
/// has one for each case that it has met. Every method is thread-safe.
class Engine {
 public:
  static constexpr size_t kMostVariants = 16;
  /// An engine file with this option and no profile is built at its first run, for the shapes of that.
  static constexpr const char* kUnbuilt = "unbuilt";

  /// Takes a model or an engine file.
  static std::unique_ptr<Engine> compile(const std::string& path, const EngineOptions& options);
  /// Takes only an engine file.
  static std::unique_ptr<Engine> load(const std::string& path, const EngineOptions& options);
  Engine(const std::string& path, bool is_engine_file, Facilities facilities);

  /// The outputs, by position. Those that the request has memory for only borrow it.
  std::vector<Tensor> run(const Request& request) const;
  void save(const std::string& path) const;
  /// Runs in progress keep the weights that they began with. A refit that fails changes nothing.
  void refit(const NamedTensors& weights);
  /// Takes all the weights of another model or engine file.
  void refit(const std::string& path);

  /// The variant that runs these inputs. It is built if there is none.
  std::shared_ptr<const Variant> variant_for(const Request& request) const;
  /// The first variant, which descriptions are of, or null.
  std::shared_ptr<const Variant> main() const;
  /// The same, but it fails if there is none.
  std::shared_ptr<const Variant> required_main() const;
  /// Whether the first variant waits, or waited, for the input's rank.
  bool needs_rank(const std::string& input) const { return needs_.contains(input) && needs_.at(input) == Need::Rank; }

  /// As they were first known. The names hold for every variant.
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  Precision precision() const;
  const std::shared_ptr<Backend>& backend() const { return facilities_.backend; }

 private:
  using Variants = std::vector<std::shared_ptr<const Variant>>;

  void build_from_model(const std::string& path);
  std::shared_ptr<const Variant> add_variant(EngineFile file, const Example* first_call = nullptr) const;
  std::shared_ptr<const Variant> find_variant(const Example& example) const;
  Variants variants() const;
  void replace_variants(std::vector<EngineFile> files);

  Facilities facilities_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  Needs needs_;  // What is missing for a first variant.
  std::optional<EngineFile> unbuilt_;

  mutable std::mutex building_;   // Guards the next two, and is held while a variant is built.
  std::optional<Source> source_;  // If further variants can be built.
  NamedTensors refitted_;         // What they take in place of the model's weights.
  mutable std::mutex mutex_;      // Guards variants_, and is held only to read or write it.
  mutable Variants variants_;
};

}  // namespace kiln
