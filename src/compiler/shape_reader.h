#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// Computes, before a run, the sizes that follow from the values of short inputs. They then key the plan as shapes do,
/// and the run need not stop to read them.
class ShapeReader {
 public:
  /// Takes the read_size nodes out of the graph, if they are all of that kind and it has no other control nodes. Else
  /// gives null.
  static std::shared_ptr<const ShapeReader> take_from(std::unique_ptr<Graph>& graph);

  /// The positions of the inputs that it reads.
  const std::vector<size_t>& inputs() const { return inputs_; }
  const std::vector<std::string>& symbols() const { return symbols_; }
  /// Adds its symbols to those of the inputs' shapes. `values` has a host tensor for each of `inputs()`.
  void read(std::span<const Tensor> values, Bindings& sizes) const;
  /// The same with values that suit the requirements, to tune for.
  Bindings guess(const Bindings& sizes) const;

 private:
  Graph reads_;
  std::unique_ptr<Graph> rest_;
  std::vector<size_t> inputs_;
  std::vector<std::string> symbols_;
};

}  // namespace kiln
