#include "cpu/simd/slide.h"

#include "base/tensor.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/slide.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPixels = HWY_TARGET <= HWY_AVX2 ? 8 : 2;

/// Brings memory into the L2 cache in equal shares.
class Fetcher {
 public:
  Fetcher(std::span<const float> memory, int64_t shares)
      : next_(memory.data()), share_(ceil_divide(std::ssize(memory), shares * kLine)) {}

  HWY_INLINE void advance() {
    for (int64_t line = 0; line < share_; ++line, next_ += kLine) __builtin_prefetch(next_, 0, 2);
  }

 private:
  static constexpr int64_t kLine = 16;
  const float* next_;
  int64_t share_;
};

/// One vector of channels of kPixels pixels. It takes kTaps neighbouring taps at a time, and loads each input once for
/// all of them; with one tap at a time, any stride and dilation will do.
template <Op kCombine, int kTaps, int kStride, bool kHasGroups, bool kIsInside>
HWY_INLINE void slide_pixels(const LineWindow& window, int64_t pixel, int64_t channel, const Lanes& lanes) {
  constexpr int kInputs = (kPixels - 1) * kStride + kTaps;
  const int64_t channels = window.channels;
  const int64_t step = kTaps == 1 ? window.stride : 1;
  const Vector padding = splat(kCombine == Op::Maximum ? -std::numeric_limits<float>::infinity() : 0);
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const auto group_starts = hn::Iota(integers, 0) & hn::Set(integers, static_cast<int>(-window.group_width));
  Vector totals[kPixels];
  KILN_UNROLL
  for (Vector& total : totals) total = padding;
  for (int64_t line = 0; line < window.line_count; ++line) {
    for (int64_t first_tap = 0; first_tap < (kTaps == 1 ? window.taps : 1); ++first_tap) {
      const int64_t first = pixel * window.stride + first_tap * window.dilation - window.before;
      const float* from = window.lines[line].pixels + first * channels + channel;
      Vector inputs[kInputs];
      KILN_UNROLL
      for (int input = 0; input < kInputs; ++input, from += step * channels) {
        const bool exists =
            kIsInside || static_cast<uint64_t>(first + input * step) < static_cast<uint64_t>(window.input_width);
        inputs[input] = exists ? lanes.load(from) : padding;
      }
      // Each channel of the result reads each member of its group in turn.
      const float* filter = window.lines[line].filter + first_tap * window.group_width * channels + channel;
      for (int member = 0; member < (kHasGroups ? window.group_width : 1); ++member, filter += channels) {
        const auto members = hn::IndicesFromVec(kFloats, group_starts + hn::Set(integers, member));
        Vector weights[kTaps];
        KILN_UNROLL
        for (int tap = 0; tap < kTaps && kCombine == Op::Multiply; ++tap)
          weights[tap] = lanes.load(filter + tap * window.group_width * channels);
        KILN_UNROLL
        for (int input = 0; input < kInputs; ++input) {
          const Vector x = kHasGroups ? hn::TableLookupLanes(inputs[input], members) : inputs[input];
          KILN_UNROLL
          for (int tap = 0; tap < kTaps; ++tap) {
            if (input < tap || (input - tap) % kStride != 0 || (input - tap) / kStride >= kPixels) continue;
            Vector& total = totals[(input - tap) / kStride];
            if constexpr (kCombine == Op::Multiply) {
              total = hn::MulAdd(x, weights[tap], total);
            } else {
              total = kCombine == Op::Add ? total + x : maximum(total, x);
            }
          }
        }
      }
    }
  }
  const Vector bias = load_bias(window.finish, lanes, channel);
  int64_t offset = pixel * channels + channel;
  KILN_UNROLL
  for (int index = 0; index < kPixels; ++index, offset += channels) {
    if (!kIsInside && pixel + index >= window.pixels) break;
    store_finished(totals[index] + bias, window.finish, lanes, window.result, offset);
  }
}

template <Op kCombine, int kTaps = 1, int kStride = 1, bool kHasGroups = false>
void slide(const LineWindow& given) {
  const LineWindow window = given;  // A copy, which stores cannot alias.
  // What the next line touches first is fetched in the order of memory, a share with each vector of channels.
  const int64_t vectors = ceil_divide(window.pixels, kPixels) * ceil_divide(window.channels, kLanes);
  Fetcher upcoming(window.upcoming, vectors);
  Fetcher next_result({window.result + window.pixels * window.channels,
                       window.upcoming.empty() ? 0 : static_cast<size_t>(window.pixels * window.channels)},
                      vectors);
  for (int64_t pixel = 0; pixel < window.pixels; pixel += kPixels) {
    const int64_t first = pixel * window.stride - window.before;
    const int64_t last = first + (kPixels - 1) * window.stride + (window.taps - 1) * window.dilation;
    const bool is_inside = first >= 0 && last < window.input_width && pixel + kPixels <= window.pixels;
    for (int64_t channel = 0; channel < window.channels; channel += kLanes) {
      upcoming.advance();
      next_result.advance();
      // Where loads have no masks, whole vectors get code of their own, which never asks how many lanes there are.
      const Lanes some(window.channels - channel), lanes = HWY_MEM_OPS_MIGHT_FAULT ? Lanes() : some;
      if (HWY_MEM_OPS_MIGHT_FAULT && channel + kLanes > window.channels) {
        slide_pixels<kCombine, kTaps, kStride, kHasGroups, false>(window, pixel, channel, some);
      } else if (is_inside) {
        slide_pixels<kCombine, kTaps, kStride, kHasGroups, true>(window, pixel, channel, lanes);
      } else {
        slide_pixels<kCombine, kTaps, kStride, kHasGroups, false>(window, pixel, channel, lanes);
      }
    }
  }
}

SlideKernel choose(const SlideKind& kind) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return HWY_TARGET <= HWY_AVX2 && kind.dilation == 1 && kind.taps == taps && kind.stride == stride;
  };
  if (kind.combine == Op::Add) return is(3, 1) ? slide<Op::Add, 3, 1> : slide<Op::Add>;
  if (kind.combine == Op::Maximum) return is(3, 2) ? slide<Op::Maximum, 3, 2> : slide<Op::Maximum>;
  if constexpr (HWY_TARGET <= HWY_AVX2) {
    if (kind.group_width > 1) {
      return is(3, 1)   ? slide<Op::Multiply, 3, 1, true>
             : is(3, 2) ? slide<Op::Multiply, 3, 2, true>
                        : slide<Op::Multiply, 1, 1, true>;
    }
    if (is(3, 1)) return slide<Op::Multiply, 3, 1>;
    if (is(3, 2)) return slide<Op::Multiply, 3, 2>;
    if (is(5, 1)) return slide<Op::Multiply, 5, 1>;
    if (is(5, 2)) return slide<Op::Multiply, 5, 2>;
    if (is(7, 1)) return slide<Op::Multiply, 7, 1>;
  }
  return slide<Op::Multiply>;
}

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kiln::cpu::SlideKernel kiln::cpu::slide_kernel(Isa isa, const SlideKind& kind) {
  return KILN_FOR_ISA(isa, choose)(kind);
}
#endif
