#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "runtime/engine_file.h"

namespace kiln {

struct Port {
  std::string name;
  Type type;
};

/// The position of the port with this name, trying `hint` first. `role` is "input" or "output", for the message.
size_t find_port(std::span<const Port> ports, std::string_view name, size_t hint, std::string_view role);

/// What a graph takes and gives, and how its symbols follow from the shapes of its inputs.
class Signature {
 public:
  explicit Signature(const Graph& graph);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// Checks a shape for each input, and every requirement. Symbols that depend on data get the range that they can
  /// take.
  Bindings bind(std::span<const Integers> shapes) const;
  /// Adds the symbols that a run found, and checks the requirements that waited for them.
  Bindings settle(Bindings sizes, const Bindings& found) const;
  /// Valid sizes to tune for: the profile's optimum, and a guess where it is silent.
  Bindings optimum(const Profile& profile) const;

 private:
  /// A NonZero's symbol, and the length of its operand.
  struct Count {
    std::string symbol;
    Size limit;
  };

  void collect_counts(const Graph& graph);
  void bind_input(size_t index, const Integers& shape, Bindings& sizes) const;
  void bound_counts(Bindings& sizes) const;

  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<Count> counts_;
  std::vector<Requirement> requirements_;
  std::vector<Requirement> late_requirements_;
};

}  // namespace kiln
