// What every kernel starts from: types, dependent launch, index arithmetic, and loads and stores of several lanes.
#pragma once

namespace kiln {

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

struct Float8 {
  uint8_t bits;
};

template <typename A, typename B>
inline constexpr bool kIsSame = false;
template <typename A>
inline constexpr bool kIsSame<A, A> = true;

template <typename T>
inline constexpr bool kIsNarrow = kIsSame<T, Half> || kIsSame<T, BFloat16>;

/// Waits until the kernels before this one have finished. Until then only weights may be read, and nothing written.
///
/// A kernel may instead run `beside` those that are still running, if it needs nothing of theirs: it was released after
/// all others had finished. It must then call outlast_producers(), since the next kernel waits for it alone.
__forceinline__ void wait_for_producers(bool beside = false) {
#if __CUDA_ARCH__ >= 900
  if (beside) {
    asm volatile("fence.acquire.gpu;" ::: "memory");
  } else {
    asm volatile("griddepcontrol.wait;" ::: "memory");
  }
#endif
}

__forceinline__ void outlast_producers() {
  if (blockIdx.x == 0) wait_for_producers();
}

/// Lets the next kernel start, as far as its own wait. It comes after wait_for_producers().
__forceinline__ void release_consumers() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Divides numbers in [0, 2^31) by a size that the host knows (Granlund and Montgomery, 1994).
struct Divisor {
  uint32_t multiplier;
  uint32_t shift;
};

__forceinline__ int32_t quotient(int32_t a, Divisor b) { return (__umulhi(a, b.multiplier) + a) >> b.shift; }
__forceinline__ int32_t quotient(int32_t a, int32_t b) { return uint32_t(a) / uint32_t(b); }
__forceinline__ int64_t quotient(int64_t a, int64_t b) { return uint64_t(a) / uint64_t(b); }

template <typename Index, typename By>
__forceinline__ Index floor_quotient(Index a, By b) {
  return a < 0 ? ~quotient(~a, b) : quotient(a, b);
}

/// Wraps a negative index. One that is out of range is reported, if `wanted`, and becomes zero.
template <typename Index>
__forceinline__ Index checked_index(int64_t index, Index size, bool wanted, int32_t* status, int32_t step) {
  if (index >= -int64_t(size) && index < size) return Index(index < 0 ? index + size : index);
  if (wanted) *status = step;
  return 0;
}

/// The moments of a row, or of a part of one.
struct RowSums {
  float values[2];
};

template <typename T>
__forceinline__ T widen(T x) {
  return x;
}

__forceinline__ float widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

__forceinline__ float widen(BFloat16 x) { return __uint_as_float(uint32_t(x.bits) << 16); }

__forceinline__ float widen(Float8 x) {
  // Its exponent and mantissa are those of a half that is 256 times smaller.
  const uint32_t magnitude = x.bits & 0x7f;
  return 256 * widen(Half{uint16_t((x.bits & 0x80) << 8 | (magnitude == 0x7f ? 0x7e00 : magnitude << 7))});
}

/// Two E4M3, rounded to nearest even and saturated.
__forceinline__ uint16_t float8_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto bits = [](float x) {
    const uint32_t size = __float_as_uint(fminf(fabsf(x), 448));
    const uint32_t subnormal = __float_as_uint(__uint_as_float(size) + 0x1p14f) - 0x46800000;
    const uint32_t normal = (size - 0x3c000000 + 0x7ffff + (size >> 20 & 1)) >> 20;
    return (__float_as_uint(x) >> 24 & 0x80) | (x != x ? 0x7f : size < 0x3c800000 ? subnormal : normal);
  };
  return bits(low) | bits(high) << 8;
#endif
}

/// The low or the high half of a pair, in one instruction.
template <typename T>
__forceinline__ float widen_half(uint32_t pair, bool high) {
  if constexpr (kIsSame<T, BFloat16>) return __uint_as_float(high ? pair & 0xffff0000 : pair << 16);
  Half halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0].bits), "=h"(halves[1].bits) : "r"(pair));
  return widen(halves[high]);
}

/// Rounds to nearest even.
template <typename T>
__forceinline__ T narrow(float x) {
  T result;
  if constexpr (kIsSame<T, Half>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  } else {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
    const uint32_t word = __float_as_uint(x);
    result.bits = x != x ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
#endif
  }
  return result;
}

template <typename T>
__forceinline__ uint32_t narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (kIsSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return narrow<T>(low).bits | uint32_t(narrow<T>(high).bits) << 16;
#endif
}

/// Four integers of 8 bits, rounded to nearest even and saturated. Hopper takes two instructions for it.
template <typename T>
__forceinline__ uint32_t four_levels(float first, float second, float third, float fourth) {
  uint32_t word = 0;
  const auto shift_in = [&](float low, float high) {
    if constexpr (kIsSame<T, uint8_t>) {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
    } else {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
    }
  };
  shift_in(third, fourth);
  shift_in(first, second);
  return word;
}

template <int Bytes>
struct WordOf {
  using Type = uint4;
};
// clang-format off
template <> struct WordOf<1> { using Type = uint8_t; };
template <> struct WordOf<2> { using Type = uint16_t; };
template <> struct WordOf<4> { using Type = uint32_t; };
template <> struct WordOf<8> { using Type = uint2; };
// clang-format on

/// Neighbouring elements as they lie in memory, moved in words of up to 16 bytes and widened when read.
template <typename T, int Lanes>
struct Packet {
  using Word = typename WordOf<sizeof(T) * Lanes>::Type;
  static constexpr int kWords = sizeof(T) * Lanes / sizeof(Word);
  Word words[kWords];

  __forceinline__ auto operator[](int lane) const {
    if constexpr (kIsNarrow<T> && Lanes > 1) {
      uint32_t pairs[Lanes / 2];
      memcpy(pairs, words, sizeof pairs);
      return widen_half<T>(pairs[lane / 2], lane % 2);
    } else if constexpr (kIsSame<T, bool>) {
      return reinterpret_cast<const uint8_t*>(words)[lane] != 0;  // A caller's true may be any byte but zero.
    } else {
      T elements[Lanes];
      memcpy(elements, words, sizeof elements);
      return widen(elements[lane]);
    }
  }
};

/// Zeros unless `wanted`. Only weights take the read-only path: the compiler may move it above the dependency wait.
template <int Lanes, bool IsWeight, typename T>
__forceinline__ Packet<T, Lanes> load(const T* address, bool wanted) {
  Packet<T, Lanes> packet{};
  const auto* words = reinterpret_cast<const typename Packet<T, Lanes>::Word*>(address);
#pragma unroll
  for (int word = 0; word < packet.kWords; ++word) {
    if (wanted) packet.words[word] = IsWeight ? __ldg(words + word) : words[word];
  }
  return packet;
}

/// The values as they are stored in memory of type T. Floats are rounded into bytes.
template <typename T, typename Wide, int Lanes>
__forceinline__ Packet<T, Lanes> pack(const Wide (&values)[Lanes]) {
  Packet<T, Lanes> packet;
  if constexpr (kIsSame<T, Float8>) {
    uint16_t pairs[(Lanes + 1) / 2];
#pragma unroll
    for (int lane = 0; lane < Lanes; lane += 2) pairs[lane / 2] = float8_pair(values[lane], values[(lane + 1) % Lanes]);
    memcpy(packet.words, pairs, sizeof packet);
  } else if constexpr (sizeof(T) == 1 && kIsSame<Wide, float>) {
    uint32_t words[(Lanes + 3) / 4];
#pragma unroll
    for (int lane = 0; lane < Lanes; lane += 4) {
      const auto at = [&](int offset) { return values[(lane + offset) % Lanes]; };
      words[lane / 4] = four_levels<T>(at(0), at(1), at(2), at(3));
    }
    memcpy(packet.words, words, sizeof packet);
  } else if constexpr (!kIsNarrow<T>) {
    memcpy(packet.words, values, sizeof packet);
  } else if constexpr (Lanes == 1) {
    packet.words[0] = narrow<T>(values[0]).bits;
  } else {
    uint32_t pairs[Lanes / 2];
#pragma unroll
    for (int pair = 0; pair < Lanes / 2; ++pair) pairs[pair] = narrow_pair<T>(values[2 * pair], values[2 * pair + 1]);
    memcpy(packet.words, pairs, sizeof packet);
  }
  return packet;
}

template <typename T, typename Wide, int Lanes>
__forceinline__ void store(T* address, const Wide (&values)[Lanes]) {
  const Packet<T, Lanes> packet = pack<T>(values);
  auto* words = reinterpret_cast<typename Packet<T, Lanes>::Word*>(address);
#pragma unroll
  for (int word = 0; word < packet.kWords; ++word) words[word] = packet.words[word];
}

}  // namespace kiln

/// Repeats a statement for each of a thread's `kLanes` lanes.
#define KILN_EACH_LANE _Pragma("unroll") for (int lane = 0; lane < kLanes; ++lane)
