// The text form of a graph: for tests, dumps and engine files. One statement a line; `#` starts a comment.
//
//   symbol length in [1, 512]                       Needed only where the range is not [0, Size::kLargest].
//   require width <= 64 "message" from "node" "Op"  The other relations are `==` and `== 1 or`.
//   %0 = input "x" f32[length, width]
//   %1 = weight "w" f32[4, 4]                       Its elements are kept elsewhere, or follow as a constant's do.
//   %2 = constant f32[2] {1, 0.5}
//   %3 = transpose %0 permutation=(1, 0) : f32[width, length] from "node" "Op"
//   %4, %5 = fused %0, %3 dtype=f16 narrow=() : f32[length, 1], f32[1, 1] {
//     ...                                           A body, with value names of its own. An If has two in a row.
//   }
//   output "y" %4
//
// An attribute's spelling gives its kind: 3, 3.0, "text", integers (1, 2), sizes [n, 2*n + 1], f32, add, f32[] {1}.
// A value's name is any word. Messages, origins and the types after the colon may be left out.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace kiln {

struct TextOptions {
  bool bodies = true;  ///< Of composites. A Fused node's body is always written.
  bool origins = true;
  bool requirements = true;  ///< With the ranges of symbols.
};

/// The nodes alone: for tests and dumps.
inline constexpr TextOptions kTerse{.bodies = false, .origins = false, .requirements = false};

std::string to_text(const Graph& graph, const TextOptions& options = {});

/// Supplies what a text leaves out.
struct TextResolver {
  std::function<Tensor(const std::string& name, DType dtype, const Integers& shape)> weight;
  /// Builds a composite that is written without a body, in the graph of its operands.
  std::function<Value(Op op, const Values& operands, const Attributes& attributes)> composite;
};

/// Types are inferred again, and nothing is folded. Failures name the line.
std::unique_ptr<Graph> parse_graph(std::string_view text, const TextResolver& resolver = {});

}  // namespace kiln
