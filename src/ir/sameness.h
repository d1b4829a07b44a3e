// When two nodes compute the same thing, so that a graph keeps only one of them.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace kiln {

/// Nothing for an op whose nodes are never merged. It is a sum with a term for each input, which is cheap to exchange.
std::optional<uint64_t> node_hash(Op op, const Values& inputs, const Attributes& attributes);
uint64_t input_term(size_t position, Value input);
bool is_same_node(const Node& node, Op op, const Values& inputs, const Attributes& attributes);

}  // namespace kiln
