// The warp-wide products and the asynchronous copies of sm_80 and later.
//
// Lane l holds pairs of neighbours, from column 2 (l % 4) on, of row l / 4 of each 8 x 8 block of `left` and of `sums`.
// It holds the right operand likewise, transposed.
#pragma once

#include "prelude.cuh"

namespace kiln {

template <bool Transposed>
__forceinline__ void load_matrices(uint32_t (&matrices)[4], const void* row) {
  const uint32_t address = __cvta_generic_to_shared(row);
#define KILN_LDMATRIX(layout)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" layout ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3]) \
               : "r"(address))
  if constexpr (Transposed) {
    KILN_LDMATRIX(".trans");
  } else {
    KILN_LDMATRIX("");
  }
}

/// sums[16 x 8] += left[16 x 16] . right[16 x 8]
template <typename T>
__forceinline__ void multiply_add(float* sums, const uint32_t (&left)[4], uint32_t right_low, uint32_t right_high) {
#define KILN_MMA(type)                                             \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
      "{%0, %1, %2, %3};"                                          \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high))
  if constexpr (kIsSame<T, Half>) {
    KILN_MMA("f16");
  } else {
    KILN_MMA("bf16");
  }
}

/// sums[16 x 8] += left[16 x 8] . right[8 x 8]
template <typename T>
__forceinline__ void multiply_add(float* sums, uint32_t left_top, uint32_t left_bottom, uint32_t right) {
#define KILN_SHALLOW_MMA(type)                                                                                         \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                     \
      : "r"(left_top), "r"(left_bottom), "r"(right))
  if constexpr (kIsSame<T, Half>) {
    KILN_SHALLOW_MMA("f16");
  } else {
    KILN_SHALLOW_MMA("bf16");
  }
}

/// Starts to copy 16 bytes to shared memory, or zeros unless they exist.
__forceinline__ void start_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(uint32_t(__cvta_generic_to_shared(to))), "l"(from), "r"(exists ? 16 : 0)
               : "memory");
}

__forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace kiln
