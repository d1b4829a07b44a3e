#pragma once

#include <set>
#include <string>

#include "base/file.h"
#include "ir/graph.h"

namespace kiln {

/// Fails if the file only stands in for its contents, as in a clone made without Git LFS.
void refuse_lfs_pointer(const MappedFile& file, std::string_view subject);

/// Aliases `file`, if there is one, where the bytes lie aligned in it. Fails unless they fill the shape.
Tensor tensor_from_bytes(DType dtype, const Integers& shape, std::string_view bytes, const MappedFile* file);

/// Adds a model's tensors to a graph, with 16-bit floats widened: as constants where folding may need them, else as
/// weights, each under its name unless another has it.
class Weights {
 public:
  /// What training may have set.
  Value add_parameter(Graph& graph, std::string_view name, Tensor elements);
  /// What the model's code spelled out.
  Value add_literal(Graph& graph, std::string_view name, Tensor elements);

 private:
  Value add(Graph& graph, std::string_view name, Tensor elements, int64_t most_folded);

  std::set<std::string> names_;
};

}  // namespace kiln
