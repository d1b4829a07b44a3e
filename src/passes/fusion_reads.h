// Which operands a region must find in memory, and which it may compute.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// Whether the value is a constant that is computed when the engine is built, and comes into regions as an input.
/// Scalars, Iotas and Expands are cheaper to evaluate inside a region than to read.
bool is_precomputed(Value value);

/// Whether the node is a region by itself, with no prologue or epilogue.
bool stands_alone(const Node& node, const Target& target);

/// Whether the node's step can store its result narrow. One that computes alone has no epilogue to notice an overflow.
bool may_narrow(const Node& node, const Target& target);

/// Whether some element of the operand is read for several elements of the node's result.
bool repeats_operand(const Node& node, size_t index);

/// Whether the value is a 16-bit float, or a byte, cast to f32.
bool is_widening(Value value);

/// If the node can read this operand only as a view of memory, the value that lies there. Otherwise null.
Value view_base(const Node& node, size_t index, const Target& target);

/// The value whose memory serves for this one: Reshapes alias, and what was widened from `storage` or from bytes is
/// read as it was.
Value stored_form(Value value, DType storage);

}  // namespace kiln
