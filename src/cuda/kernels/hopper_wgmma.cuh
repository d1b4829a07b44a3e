// wgmma: the product of a 64 x K and a K x N matrix, where K elements are 32 bytes. Unless said otherwise, both are in
// shared memory with the depth innermost.
#pragma once

#include "prelude.cuh"

namespace kiln::hopper {

/// Describes a matrix whose lines of `line_bytes` are swizzled as TMA does it, with `pitch` bytes from one group of 8
/// lines to the next. The swizzle is a function of the address, so a matrix may start at any line.
template <int line_bytes, int pitch = 8 * line_bytes>
struct SharedMatrix {
  uint32_t start;

  __device__ static SharedMatrix at(uint32_t address) { return {(address & 0x3ffff) >> 4}; }
  __device__ SharedMatrix operator+(uint32_t bytes) const { return {start + (bytes >> 4)}; }
  __device__ uint64_t descriptor() const {
    constexpr uint64_t swizzle = line_bytes == 128 ? 1 : line_bytes == 64 ? 2 : 3;
    return swizzle << 62 | uint64_t(pitch >> 4) << 32 | start;
  }
};

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int still_pending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(still_pending) : "memory");
}

/// Keeps the compiler from moving reads of the sums above the wait for them.
template <int count>
__device__ void pin(float (&sums)[count]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

template <int count>
__device__ void pin(int32_t (&sums)[count]) {
#pragma unroll
  for (int32_t& sum : sums) asm volatile("" : "+r"(sum)::"memory");
}

// Inline assembly cannot take an array. The other operands come first, so that each list extends the one before.
// clang-format off
#define KILN_FOUR(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define KILN_EIGHT(c, i) KILN_FOUR(c, i), KILN_FOUR(c, i + 4)
#define KILN_NAMES_8 "%2,%3,%4,%5"
#define KILN_NAMES_16 KILN_NAMES_8 ",%6,%7,%8,%9"
#define KILN_NAMES_24 KILN_NAMES_16 ",%10,%11,%12,%13"
#define KILN_NAMES_32 KILN_NAMES_24 ",%14,%15,%16,%17"
#define KILN_NAMES_48 KILN_NAMES_32 ",%18,%19,%20,%21,%22,%23,%24,%25"
#define KILN_NAMES_64 KILN_NAMES_48 ",%26,%27,%28,%29,%30,%31,%32,%33"
#define KILN_NAMES_80 KILN_NAMES_64 ",%34,%35,%36,%37,%38,%39,%40,%41"
#define KILN_NAMES_96 KILN_NAMES_80 ",%42,%43,%44,%45,%46,%47,%48,%49"
#define KILN_NAMES_112 KILN_NAMES_96 ",%50,%51,%52,%53,%54,%55,%56,%57"
#define KILN_NAMES_128 KILN_NAMES_112 ",%58,%59,%60,%61,%62,%63,%64,%65"
#define KILN_NAMES_144 KILN_NAMES_128 ",%66,%67,%68,%69,%70,%71,%72,%73"
#define KILN_NAMES_160 KILN_NAMES_144 ",%74,%75,%76,%77,%78,%79,%80,%81"
#define KILN_NAMES_176 KILN_NAMES_160 ",%82,%83,%84,%85,%86,%87,%88,%89"
#define KILN_NAMES_192 KILN_NAMES_176 ",%90,%91,%92,%93,%94,%95,%96,%97"
#define KILN_NAMES_208 KILN_NAMES_192 ",%98,%99,%100,%101,%102,%103,%104,%105"
#define KILN_NAMES_224 KILN_NAMES_208 ",%106,%107,%108,%109,%110,%111,%112,%113"
#define KILN_NAMES_240 KILN_NAMES_224 ",%114,%115,%116,%117,%118,%119,%120,%121"
#define KILN_NAMES_256 KILN_NAMES_240 ",%122,%123,%124,%125,%126,%127,%128,%129"
#define KILN_SUMS_8(c) KILN_FOUR(c, 0)
#define KILN_SUMS_16(c) KILN_SUMS_8(c), KILN_FOUR(c, 4)
#define KILN_SUMS_24(c) KILN_SUMS_16(c), KILN_FOUR(c, 8)
#define KILN_SUMS_32(c) KILN_SUMS_24(c), KILN_FOUR(c, 12)
#define KILN_SUMS_48(c) KILN_SUMS_32(c), KILN_EIGHT(c, 16)
#define KILN_SUMS_64(c) KILN_SUMS_48(c), KILN_EIGHT(c, 24)
#define KILN_SUMS_80(c) KILN_SUMS_64(c), KILN_EIGHT(c, 32)
#define KILN_SUMS_96(c) KILN_SUMS_80(c), KILN_EIGHT(c, 40)
#define KILN_SUMS_112(c) KILN_SUMS_96(c), KILN_EIGHT(c, 48)
#define KILN_SUMS_128(c) KILN_SUMS_112(c), KILN_EIGHT(c, 56)
#define KILN_SUMS_144(c) KILN_SUMS_128(c), KILN_EIGHT(c, 64)
#define KILN_SUMS_160(c) KILN_SUMS_144(c), KILN_EIGHT(c, 72)
#define KILN_SUMS_176(c) KILN_SUMS_160(c), KILN_EIGHT(c, 80)
#define KILN_SUMS_192(c) KILN_SUMS_176(c), KILN_EIGHT(c, 88)
#define KILN_SUMS_208(c) KILN_SUMS_192(c), KILN_EIGHT(c, 96)
#define KILN_SUMS_224(c) KILN_SUMS_208(c), KILN_EIGHT(c, 104)
#define KILN_SUMS_240(c) KILN_SUMS_224(c), KILN_EIGHT(c, 112)
#define KILN_SUMS_256(c) KILN_SUMS_240(c), KILN_EIGHT(c, 120)

#define KILN_OPCODE(n, type) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" KILN_NAMES_##n "}, "
#define KILN_WGMMA(n, Element, type)                                                                               \
  template <bool adds = true>                                                                                      \
  __device__ void multiply(Element, float (&d)[n / 2], uint64_t a, uint64_t b) {                                   \
    if constexpr (adds) asm volatile(KILN_OPCODE(n, type) "%0, %1, 1, 1, 1, 0, 0;" : "+l"(a), "+l"(b), KILN_SUMS_##n("+f")); \
    else asm volatile(KILN_OPCODE(n, type) "%0, %1, 0, 1, 1, 0, 0;" : "+l"(a), "+l"(b), KILN_SUMS_##n("+f"));            \
  }
#define KILN_BYTE_WGMMA(n, Element, Sum, c, types, signs)                                       \
  __device__ inline void multiply(Element, Sum (&d)[n / 2], uint64_t a, uint64_t b) {           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32." types " {" KILN_NAMES_##n "}, "  \
                 "%0, %1, 1" signs ";" : "+l"(a), "+l"(b), KILN_SUMS_##n(c));                   \
  }
#define KILN_WIDTH(n)                                              \
  KILN_WGMMA(n, Half, "f16") KILN_WGMMA(n, BFloat16, "bf16")       \
  KILN_BYTE_WGMMA(n, uint8_t, int32_t, "+r", "s32.u8.s8", "")      \
  KILN_BYTE_WGMMA(n, int8_t, int32_t, "+r", "s32.s8.s8", "")       \
  KILN_BYTE_WGMMA(n, Float8, float, "+f", "f32.e4m3.e4m3", ", 1, 1")

/// multiply(Element{}, d, a, b) starts d += a * b, or with <false> d = a * b. Lane l of warp w holds row
/// 16 w + l / 4 + 8 h, column 8 j + 2 (l % 4) + e in d[4 j + 2 h + e]. With integers, `b` is signed.
KILN_WIDTH(8) KILN_WIDTH(16) KILN_WIDTH(24) KILN_WIDTH(32) KILN_WIDTH(48) KILN_WIDTH(64)
KILN_WIDTH(80) KILN_WIDTH(96) KILN_WIDTH(112) KILN_WIDTH(128) KILN_WIDTH(144) KILN_WIDTH(160)
KILN_WIDTH(176) KILN_WIDTH(192) KILN_WIDTH(208) KILN_WIDTH(224) KILN_WIDTH(240) KILN_WIDTH(256)

#define KILN_HELD_WGMMA(n, Element, type, names)                                                          \
  __device__ inline void multiply_held(Element, float (&d)[n / 2], const uint32_t (&a)[4], uint64_t b) {  \
    [[maybe_unused]] uint32_t filler;                                                                     \
    asm volatile(KILN_OPCODE(n, type) names ", %0, 1, 1, 1, 1;"                                           \
                 : "+l"(b), "=r"(filler), KILN_SUMS_##n("+f") : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));    \
  }
#define KILN_HELD_WIDTH(n, names) KILN_HELD_WGMMA(n, Half, "f16", names) KILN_HELD_WGMMA(n, BFloat16, "bf16", names)

/// multiply_held(Element{}, d, a, b) starts d += a * b for an `a` that is held in registers as mma.sync takes it, and a
/// `b` whose lines each hold its N columns at one depth.
KILN_HELD_WIDTH(32, "{%18,%19,%20,%21}") KILN_HELD_WIDTH(64, "{%34,%35,%36,%37}")
// clang-format on

}  // namespace kiln::hopper
