// The passes that canonicalize() is made of. Each has a file of its own.
#pragma once

#include "passes/rewrite.h"

namespace kiln {

using Rewrites = std::vector<Rewrite>;

// Simplifications. None undoes another, so any of them can run together.

/// Identities of elementwise ops. Afterwards, the constant operand of a commutative op is its second.
Rewrites arithmetic_rewrites();
/// Shortens chains of reshapes, transposes, slices and concatenations.
Rewrites movement_rewrites();
/// Delays each Expand, so that the ops before it work on fewer elements.
Rewrites broadcast_rewrites();
/// Decides comparisons of counted indices, and turns gathers by them into slices.
Rewrites index_rewrites();
/// Delays each Reshape that merges axes, until it meets the one that splits them again.
Rewrites reshape_rewrites();

/// Finds Gelu, Softmax and Normalize where they are spelled out.
Rewrites composite_rewrites();
/// Finds Attention where it is spelled out.
Rewrites attention_rewrites();
/// Moves scales, repeated heads and causal masks from the operands of Attention into the op.
Rewrites attention_operand_rewrites();

/// Moves transposes towards the outputs, where most meet their inverses.
void propagate_layouts(Graph& graph);
/// Collapses chains of constant scales and shifts, and folds the scales into the weights of products.
void fold_affine_steps(Graph& graph);
/// Moves slices towards the inputs, so that rows that nothing reads are not computed.
void skip_unread_rows(Graph& graph);
/// Makes one product of the projections that share an input, such as those of queries, keys and values.
/// Its name is made of all of theirs.
void merge_projections(Graph& graph);
inline constexpr std::string_view kBetweenMergedNames = " + ";

}  // namespace kiln
