// Stores that notice when a value is too large for a half.
#pragma once

#include "prelude.cuh"

namespace kiln {

/// The largest magnitude among pairs of halves, as far as it takes to tell whether one was infinite.
struct Peak {
  uint32_t bits = 0;

  __forceinline__ void take(uint32_t pair) {
#if __CUDA_ARCH__ >= 800
    asm("{.reg .b32 size; abs.f16x2 size, %1; max.f16x2 %0, %0, size;}" : "+r"(bits) : "r"(pair));
#else
    if ((pair & 0x7fff) == 0x7c00 || (pair & 0x7fff0000) == 0x7c000000) bits = 0x7c00;
#endif
  }

  template <int Lanes>
  __forceinline__ void take(const Packet<Half, Lanes>& packet) {
    uint32_t pairs[(Lanes + 1) / 2] = {};
    memcpy(pairs, packet.words, sizeof packet);
#pragma unroll
    for (const uint32_t pair : pairs) take(pair);
  }

  __forceinline__ bool is_infinite() const { return (bits + 0x04000400) & 0x80008000; }
};

/// The word after the status keeps the first step that overflowed.
struct Alarm {
  int32_t* status;
  int32_t step;

  __forceinline__ void raise() const {
    volatile int32_t* first = status + 1;
    if (*first == 0) *first = step;
  }
};

/// Raises the alarm as it ends, if any of the stores was of an infinity. That takes one instruction for two elements,
/// and no branch, but cannot tell whether the value was infinite already.
struct Watch {
  Alarm alarm;
  Peak peak;

  __forceinline__ ~Watch() {
    if (peak.is_infinite()) alarm.raise();
  }
};

template <int Lanes>
__forceinline__ void store(Half* address, const float (&values)[Lanes], Watch& watch) {
  store(address, values);
  watch.peak.take(pack<Half>(values));
}

/// Raises the alarm just where a finite value becomes infinite.
template <typename T, typename Wide, int Lanes>
__forceinline__ void store(T* address, const Wide (&values)[Lanes], Alarm alarm) {
  store(address, values);
  if constexpr (kIsSame<T, Half>) {
    Peak peak;
    peak.take(pack<Half>(values));
    if (!peak.is_infinite()) return;
    bool overflows = false;
#pragma unroll
    for (const float value : values) overflows |= fabsf(value) >= 65520.0f && fabsf(value) <= 0x1.fffffep127f;
    if (overflows) alarm.raise();
  }
}

/// For what a library has narrowed. Each thread of the grid looks at eight elements, which are aligned.
__forceinline__ void find_infinities(const Half* elements, int64_t count, Alarm alarm) {
  Watch watch{alarm};
  int64_t place = 8 * (int64_t(blockIdx.x) * blockDim.x + threadIdx.x);
  if (place + 8 <= count) return watch.peak.take(load<8, false>(elements + place, true));
  for (; place < count; ++place) watch.peak.take(elements[place].bits);
}

}  // namespace kiln
