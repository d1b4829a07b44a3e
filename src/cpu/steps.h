// Chooses what runs each node of a region.
#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// The best way to run the region, which may hold only under conditions.
Recipe make_fast_recipe(const Region& region, Context& context);
/// A way that holds at all sizes: for operands without elements, and rows too long for the cache.
Recipe make_general_recipe(const Region& region, Context& context);

}  // namespace kiln::cpu
