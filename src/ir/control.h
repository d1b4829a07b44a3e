// The ops of the class Control. Each has the attributes
//   results:i, dtype0:D shape0:S, dtype1:D shape1:S...   the types of its results
//   sets:S                                               the symbols that it binds, which nothing before it mentions
// A symbol that it sets is, but for ReadSize's, the size of some axis of a result. A subgraph shares the symbols of the
// graph around it, and uses:S lists those that it mentions. Its requirements are checked only when it runs.
//
//   read_size (integers or bools) position:i. Sets its one symbol to that element, clamped to the symbol's range.
//                                 Nothing reads its result, which is the element as i64[].
//   if (captures...)              condition:S. Runs its first subgraph if that is not 0, and else its second. Both take
//                                 all the operands, and give all the results.
//   loop (carried..., captures...) carried:i trips:S. Runs its subgraph `trips` times, or until that says to stop. The
//                                 subgraph takes all the operands and gives (proceed, carried..., rows...). The results
//                                 are the last carried values, then each row of all iterations stacked on a new first
//                                 axis. `proceed` is a constant or sizes, i64[], and is 0 to stop. Where a carried
//                                 value changes size, the subgraph's input and the result both have a symbol of `sets`.
//   custom (operands...)          name:s, and key0:s value0, key1:s value1... See ir/custom.h.
#pragma once

#include "ir/graph.h"

namespace kiln {

/// The attributes that every control op has.
Attributes control_attributes(std::span<const Type> results, Shape sets);
/// The types of a control node's results. Fails if the node is malformed.
std::vector<Type> control_types(Op op, const Values& inputs, const Attributes& attributes, const Subgraphs& subgraphs);

bool is_control(const Node* node);
/// The symbols that a control node or a NonZero binds.
std::vector<std::string> symbols_set_by(const Node& node);
/// Binds those of them that are sizes of one result.
void bind_result(const Node& node, int index, std::span<const int64_t> shape, Bindings& sizes);
/// A loop's `proceed`, from its subgraph.
Size proceed_of(const Graph& body);

/// Add the symbols that are mentioned, with their declared ranges. A graph's include those of its requirements.
void collect_symbols(std::span<const Size> sizes, Bindings& symbols);
void collect_symbols(const Node& node, Bindings& symbols);
void collect_symbols(const Graph& graph, Bindings& symbols);

}  // namespace kiln
