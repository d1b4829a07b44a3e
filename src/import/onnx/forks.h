// Exporters write an If whose branches differ in rank for squeezing a dynamic axis. A tensor has one rank, so the nodes
// that follow are imported into both branches, until the two agree again.
#pragma once

#include "import/onnx/scope.h"

namespace kiln::onnx {

/// Nodes in the order of import.
struct Stretch {
  std::span<const NodeProto* const> nodes;
  Names read_later;
  bool can_grow = false;  ///< Whether it is part of a fork, which would take more nodes if asked.
};

struct Forking {
  /// Imports nodes, and leaves their blockers unreported.
  std::function<void(const Stretch&, Scope&)> try_nodes;
  /// True, unless the model has been found not to import with that answer for this node.
  std::function<bool(const NodeProto&)> guess;
};

/// Imports the stretch's first node, which is such an If, and as many more as it takes. Returns how many that is. Where
/// the branches never agree, or one of them leads to a blocker, it returns 0 and holds the scope to one branch.
size_t import_fork(const Stretch& stretch, Value condition, Scope& scope, const Forking& forking);

}  // namespace kiln::onnx
