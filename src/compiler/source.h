#pragma once

#include <span>
#include <string>

#include "compiler/options.h"
#include "compiler/request.h"
#include "import/inputs.h"

namespace kiln {

/// Inputs that show what a model leaves open. Each has its name, and may lack its elements.
class Example {
 public:
  Example(std::vector<Argument> inputs, Backend& backend, void* stream = nullptr)
      : inputs_(std::move(inputs)), backend_(&backend), stream_(stream) {}

  /// These point into their arguments. A profile shows its optimum.
  static Example of(const Sample& sample, Backend& backend);
  static Example of(const Profile& profile, Backend& backend);

  /// Its shapes, and no others.
  Profile profile() const;
  /// Nothing, if the example does not show it.
  std::optional<Assumption> observe(const std::string& input, Need need) const;
  /// An example that shows too little does neither.
  bool meets(const Assumptions& assumptions) const;
  bool breaks(const Assumptions& assumptions) const;

 private:
  std::vector<Argument> inputs_;
  Backend* backend_;
  void* stream_;
};

/// A model's files, which may be imported again for other assumptions.
class Source {
 public:
  explicit Source(std::string path) : path_(std::move(path)) {}

  /// The canonical graph, with no options. It assumes of the example only what it must, and throws Undecided if that is
  /// more than the example shows.
  EngineFile import(const EngineOptions& options, const Example& example) const;
  EngineFile import(const EngineOptions& options, const Assumptions& assumptions) const;
  /// Keeps to these files whatever the working folder becomes, and refuses them from then on if they change.
  void pin();

 private:
  std::string path_;
  std::optional<std::string> stamp_;
};

}  // namespace kiln
