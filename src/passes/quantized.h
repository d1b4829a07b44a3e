// Lowers Quantize and Dequantize. A product of dequantised operands becomes a product of their levels, which the
// back end reads as bytes (see ir/region.h), and its scales join whatever constants follow it.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// Leaves neither op outside the constants.
void lower_quantization(Graph& graph, const Target& target);

/// Whether the node is a MatMul by a constant matrix, or a Conv with a constant filter and no groups.
bool has_plain_weights(const Node& node);
/// Whether the target would run such a product in 8 bits, given levels of this type on its left.
bool takes_bytes(const Node& product, DType left, const Target& target);
/// Whether the value is bytes cast to f32.
bool is_widened_byte(Value x);
/// Whether the value has one number for each position on the last axis of `result`, or one in all.
bool is_column_constant(Value x, Value result);

// The two passes of lower_quantization.

/// Says whether it made any product of bytes.
bool multiply_levels(Graph& graph, const Target& target);
/// With `folds`, scales are folded into the arithmetic before a Quantize, which may move a result across a tie.
void spell_out_quantization(Graph& graph, bool folds);

}  // namespace kiln
