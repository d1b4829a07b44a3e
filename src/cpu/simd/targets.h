// Included first by each file that Highway compiles once for each Isa. Choosing among the results here, and not through
// HWY_DYNAMIC_DISPATCH, lets each engine have its own limit and needs only Highway's headers, not its library.
#pragma once

#include "cpu/simd/isa.h"

#define HWY_IS_DEBUG_BUILD 0
#define HWY_BROKEN_EMU128 1  // Its maximum across lanes of -infinity is finite.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SCALAR))

/// A pointer to the version of `name` for `isa`.
#define KILN_FOR_ISA(isa, name)                 \
  ((isa) == Isa::Avx512 ? HWY_CHOOSE_AVX3(name) \
   : (isa) == Isa::Avx2 ? HWY_CHOOSE_AVX2(name) \
                        : &HWY_STATIC_DISPATCH(name))

#define KILN_UNROLL _Pragma("GCC unroll 32")
