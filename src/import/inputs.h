// What an importer is told of a model's inputs, and how it asks for more.
#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/error.h"
#include "ir/assumption.h"
#include "ir/graph.h"

namespace kiln {

struct InputAxis {
  int64_t size = -1;  ///< Negative if it is dynamic.
  std::string name;   ///< Axes of one name are of one size.
};

using InputShape = std::vector<InputAxis>;

InputShape unnamed_axes(const Integers& sizes);

/// It adds to what the model declares.
struct InputHint {
  InputShape shape;
  std::optional<Integers> values;
};

using InputHints = std::map<std::string, InputHint, std::less<>>;
using Needs = std::map<std::string, Need>;

/// Why a node or an input cannot be imported without further hints.
class Unhinted : public Failure {
 public:
  Unhinted(const std::string& message, Needs needs) : Failure(message), needs(std::move(needs)) {}
  Needs needs;
};

/// Fails because `x` is not known, with an Unhinted if the values of a few short inputs would settle it.
[[noreturn]] void fail_for_values(Value x, const std::string& message);
/// The same for a size, which the shapes of inputs may settle.
[[noreturn]] void fail_for_shapes(const Graph& graph, const Size& size, const std::string& message);

/// Ends an import that lacked nothing but hints. It is no Failure, so that it reaches the importer's caller as it is.
struct Undecided : std::runtime_error {
  using std::runtime_error::runtime_error;

  Needs needs;
  /// An input that needs its rank is a scalar here, as is every output.
  std::vector<std::pair<std::string, Type>> inputs;
  std::vector<std::pair<std::string, Type>> outputs;
};

}  // namespace kiln
