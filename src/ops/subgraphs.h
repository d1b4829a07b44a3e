// What the builders of branches and loops share.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// A subgraph for the next node of `outer`. The letter tells a node's subgraphs apart.
std::shared_ptr<Graph> open_subgraph(Graph& outer, char letter);
/// A symbol that belongs to the graph's scope.
Size scoped_symbol(const Graph& graph, std::string_view stem, std::string_view suffix,
                   Range range = {0, Size::kLargest});

/// Copies what `roots` depend on into `graph`, short of the values that `copies` has already.
Values copy_values(Graph& graph, const Values& roots, std::unordered_map<Value, Value>& copies);
/// Adds to `operands` the outer values that `outputs` of the subgraph depend on.
void note_captures(const Graph& subgraph, const Values& outputs, Values& operands);
/// A tidy copy of the subgraph. It takes `leading`, which are inputs of its own, and then the outer values `captured`.
std::shared_ptr<const Graph> close_subgraph(const Graph& subgraph, const Values& leading, const Values& captured,
                                            const Values& outputs);
/// The symbols that the subgraphs take from around them.
Shape outer_symbols(const Subgraphs& subgraphs);

}  // namespace kiln
