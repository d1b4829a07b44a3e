// How axes correspond across transposes and reshapes, and how to build a node again over other axes.
#pragma once

#include <optional>

#include "ops/builder.h"

namespace kiln {

/// The items at these positions. permute(shape, permutation) is the shape of a transpose.
template <typename List>
List permute(const List& list, const Integers& positions) {
  List picked;
  for (const int64_t position : positions) picked.push_back(list[position]);
  return picked;
}

/// 0, 1, ... count - 1
Integers first_axes(int64_t count);
Integers inverse(const Integers& permutation);
Integers flatten(const std::vector<Integers>& lists);
const Integers& permutation_of(Value transposed);
/// Whether the transposition leaves the elements in their order, since it moves only axes of size 1.
bool keeps_order(const Shape& shape, const Integers& permutation);
/// Whether `permuted` needs no transposition when the engine runs.
bool permutes_freely(Value x, const Integers& permutation);
/// transpose(x, permutation) in its simplest form. Scalars stay as they are.
Value permuted(Value x, const Integers& permutation);

/// The coarsest shape of which two shapes are both merges. It has no axes of size 1.
struct Factoring {
  Shape factors;
  std::vector<Integers> from;  ///< The factors that make up each axis of the first shape.
  std::vector<Integers> to;
};
std::optional<Factoring> factor(const Shape& from, const Shape& to);
/// The axis of `other` that is this axis of `shape`, if reshaping one into the other leaves it whole.
std::optional<int64_t> same_axis(const Shape& shape, int64_t axis, const Shape& other);

/// Whether an operand is repeated along some axis to fill this shape.
bool is_broadcast(Value operand, const Shape& shape);
/// Repeats the axes of constant size 1 to fill the shape. The other axes have its sizes already.
Value broadcast_to(Value operand, const Shape& shape);
/// Undoes broadcast_to: the smallest operand that broadcasts to x.
Value without_broadcast(Value x);
/// The part of an operand that a slice of its broadcast reads.
Value slice_operand(Value operand, Shape starts, Integers steps, Shape shape);
/// The smallest value that broadcasts to reshape(broadcast_to(operand, from), to).
Value reshape_operand(Value operand, const Shape& from, const Shape& to);

/// The class Elementwise, and Gelu.
bool is_pointwise(const Node& node);
/// A pointwise node over operands of other shapes.
Value remake_pointwise(const Node& node, Values operands);
/// Whether it is a product of rows with one matrix, so that the leading axes take no part.
bool is_projection(const Node& node);
/// The axes along which a Reduce, Softmax, Normalize, CumSum or projection combines the elements of its first operand.
/// It treats all other axes alike. Nothing for other ops.
std::optional<Integers> combined_axes(const Node& node);
/// Such a node over another first operand, in which those axes lie elsewhere.
Value remake_combining(const Node& node, Value x, Integers axes);

/// Null unless x.has_one_user().
const Node* only_user(Value x);
inline Value operand_of(Value x, size_t index = 0) { return x.producer().input(index); }

}  // namespace kiln
