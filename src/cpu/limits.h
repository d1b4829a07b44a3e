// The processor's peak rates. It does not state them, so they are measured, in about a third of a second.
#pragma once

#include "cpu/simd/isa.h"

namespace kiln::cpu {

/// Bytes a second that these threads read from main memory.
double measure_bandwidth(int threads);
/// Operations a second in an f32 product whose operands stay in the L1 cache.
double measure_operations(Isa isa, int threads);

}  // namespace kiln::cpu
