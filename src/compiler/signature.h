#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/shape_reader.h"
#include "ir/graph.h"
#include "runtime/counts.h"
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
  /// `reader` was taken from the graph. With any `allowed`, shapes outside all of them are refused.
  explicit Signature(const Graph& graph, std::shared_ptr<const ShapeReader> reader = nullptr,
                     std::vector<Profile> allowed = {});

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// Null unless the values of some inputs are sizes.
  const ShapeReader* reader() const { return reader_.get(); }
  bool depends_on_data(size_t output) const { return dependences_[output] != Dependence::None; }
  /// Whether an output's shape has a symbol that is neither an input's nor a bounded count.
  bool is_open(size_t output) const { return dependences_[output] == Dependence::Open; }
  /// Whether the host needs a size that depends on data: for an output's shape, or to check a requirement.
  bool awaits_sizes() const { return awaits_sizes_; }

  void check_allowed(std::span<const Integers> shapes) const;
  /// Checks a shape for each input, and every requirement. Symbols that depend on data get the range that they can
  /// take.
  Bindings bind(std::span<const Integers> shapes, const Bindings& read = {}) const;
  /// The symbols of the shapes alone.
  Bindings bind_shapes(std::span<const Integers> shapes) const;
  /// Adds the symbols that a run found, and checks the requirements that waited for them.
  Bindings settle(Bindings sizes, const Bindings& found) const;
  /// Valid sizes to tune for: the profile's optimum, and a guess where it is silent.
  Bindings optimum(const Profile& profile) const;

 private:
  enum class Dependence { None, Bounded, Open };

  void bind_input(size_t index, const Integers& shape, Bindings& sizes) const;

  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<Count> counts_;
  std::vector<Requirement> requirements_;
  std::vector<Requirement> late_requirements_;
  std::shared_ptr<const ShapeReader> reader_;
  std::vector<Profile> allowed_;
  std::vector<Dependence> dependences_;  ///< For each output.
  bool awaits_sizes_;
};

}  // namespace kiln
