// Products with constant weights by the kernel of simd/paired.h.
#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// Whether this processor's vector adders work beside its multipliers, as those of AMD's Zen do.
bool has_spare_adders(Isa isa);

/// Adds the product of the node's rows and `weights`, [depth, columns], if that is faster this way and about as
/// accurate.
bool try_paired_product(Builder& builder, const Node& node, const Tensor& weights);

}  // namespace kiln::cpu
