// Branches and loops that are decided as the engine runs. Each is built by a function that is handed a subgraph, and
// that brings whatever it needs of the graphs around it in with capture().
#pragma once

#include "ops/builder.h"

namespace kiln {

/// The value of `graph` that stands for one of its own, or of any graph around it. Constants and sizes stay what they
/// are. A null value stays null.
Value capture(Graph& graph, Value x);
/// Whether the size is found inside a subgraph that is being built, and so means nothing around it.
bool is_local(const Graph& subgraph, const Size& size);

using Branch = std::function<Values(Graph&)>;

/// `condition` has one element. The branches' results agree in type and rank, but need not in size. Where the condition
/// is known, only that branch is built, in the condition's own graph.
Values if_then_else(Value condition, const Branch& then_branch, const Branch& else_branch);

struct Iteration {
  Value proceed;   ///< Whether another iteration may follow. Null for true.
  Values carried;  ///< They may change size, and in the first iteration rank.
  Values rows;     ///< Each has the same shape in every iteration.
};

/// `number` is an i64 scalar that counts from 0.
using LoopBody = std::function<Iteration(Graph& body, Value number, const Values& carried)>;

/// Runs `body` at most `trips` times, if `proceed` holds and until an iteration says otherwise. Either may be null.
/// Gives the last carried values, then each row of all iterations, stacked on a new first axis.
///
/// `body` is called again, with a new subgraph, until the sizes that it carries have settled. A value that it hands on
/// unchanged is then the initial one itself, so a weight stays constant. Neither a counter that is compared with a
/// limit, nor a buffer that is only appended to or scattered into, costs a wait or a copy in each iteration.
Values loop(Graph& graph, Value trips, Value proceed, const Values& initial, const LoopBody& body);

}  // namespace kiln
