// Rewrites that turn convolutions and products into the shapes that a target runs well. Each costs at most a copy of
// the operand. Where the target computes indices, its layout change, cast and padding fuse into that copy.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// A convolution whose windows tile its input is a product over the patches. With one tap, nothing moves.
std::optional<Value> conv_to_product(const Node& node, const Target& target);

/// A transposed convolution is an ordinary one that gives a block of cells at each position, followed by
/// depth-to-space. Where its windows tile the result, that has one tap.
std::optional<Value> conv_transpose_to_conv(const Node& node, const Target& target);

/// A strided convolution of few channels runs at stride 1 after space-to-depth: 7x7/2 on 3 becomes 4x4/1 on 12.
std::optional<Value> fold_strides(const Node& node, const Target& target);

/// A convolution of few channels takes the taps of its last windowed axis as more channels: 3x3 on 3 becomes 3x1 on 9.
std::optional<Value> fold_taps(const Node& node, const Target& target);

/// A product of depth one sums nothing.
std::optional<Value> outer_product_to_multiply(const Node& node, const Target& target);

/// A product with one column that is known only at run time is a sum of products, which needs no packing.
std::optional<Value> thin_product_to_sum(const Node& node, const Target& target);

/// Pads the summed axis of a large convolution, or product with weights, to the target's multiple.
std::optional<Value> pad_depth(const Node& node, const Target& target);

}  // namespace kiln
