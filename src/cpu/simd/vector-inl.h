// Vectors of floats. Highway includes this once for each target, so the guard toggles.
#if defined(KILN_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_VECTOR_INL
#undef KILN_VECTOR_INL
#else
#define KILN_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/simd/finish.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
inline constexpr hn::ScalableTag<float> kFloats;
using Vector = hn::Vec<decltype(kFloats)>;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector x, float* to) { hn::StoreU(x, kFloats, to); }

/// The first lanes of a vector, or all of them. Memory beyond them is not touched, and loads as zeros.
class Lanes {
 public:
  HWY_INLINE explicit Lanes(int64_t count = kLanes)
      : count_(std::min(count, kLanes)), mask_(hn::FirstN(kFloats, count_)) {}

  HWY_INLINE Vector load(const float* from) const {
    if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) return hn::MaskedLoad(mask_, kFloats, from);
    if (HWY_LIKELY(count_ == kLanes)) return hn::LoadU(kFloats, from);
    return load_some(from, count_);
  }

  HWY_INLINE void store(Vector x, float* to) const {
    if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) return hn::BlendedStore(x, mask_, kFloats, to);
    if (HWY_LIKELY(count_ == kLanes)) return hn::StoreU(x, kFloats, to);
    store_some(x, to, count_);
  }

  HWY_INLINE Vector or_else(Vector x, Vector others) const { return hn::IfThenElse(mask_, x, others); }

 private:
  HWY_NOINLINE static Vector load_some(const float* from, int64_t count) {
    // AMD lets AVX2's masked lanes fault, which they cannot do on the page of a lane that is read.
    if (HWY_TARGET == HWY_AVX2 && count > 0 && reinterpret_cast<uintptr_t>(from) % 4096 <= 4096 - sizeof(Vector))
      return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
    float lanes[kLanes] = {};
    for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? from[lane] : 0;
    return hn::LoadU(kFloats, lanes);
  }

  HWY_NOINLINE static void store_some(Vector x, float* to, int64_t count) {
    float lanes[kLanes];
    hn::StoreU(x, kFloats, lanes);
    std::memcpy(to, lanes, count * sizeof(float));
  }

  int64_t count_;
  hn::Mask<decltype(kFloats)> mask_;
};

/// A NaN in `x` stays. On x86, minimum and maximum give their second operand where either is NaN.
HWY_INLINE Vector at_least(Vector low, Vector x) {
  return HWY_TARGET <= HWY_AVX2 ? hn::Max(low, x) : hn::IfThenElse(x < low, low, x);
}
HWY_INLINE Vector at_most(Vector high, Vector x) {
  return HWY_TARGET <= HWY_AVX2 ? hn::Min(high, x) : hn::IfThenElse(x > high, high, x);
}
HWY_INLINE Vector clamp(Vector x, float low, float high) { return at_most(splat(high), at_least(splat(low), x)); }

/// A NaN on either side wins.
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::Eq(a, a), at_least(a, b), a); }
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::Eq(a, a), at_most(a, b), a); }

/// Stores `sum`, which includes the bias, as the element of the result at `offset`.
HWY_INLINE void store_finished(Vector sum, const Finish& finish, const Lanes& lanes, float* result, int64_t offset) {
  if (finish.residual != nullptr) sum = sum + lanes.load(finish.residual + offset);
  lanes.store(clamp(sum, finish.low, finish.high), result + offset);
}

HWY_INLINE Vector load_bias(const Finish& finish, const Lanes& lanes, int64_t column) {
  return finish.bias != nullptr ? lanes.load(finish.bias + column) : splat(0);
}

/// The coefficients start with the highest power's.
template <typename... Rest>
HWY_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// e^x = 2^n e^r, with |r| <= ln(2) / 2. Within 2 ulp, subnormal results included.
HWY_INLINE Vector exp(Vector x) {
  x = clamp(x, -104.0F, 89.0F);
  const Vector n = hn::Round(x * splat(1.44269504F));
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  const Vector power =
      polynomial(r, 1.38368458e-3F, 8.37481581e-3F, 4.16682251e-2F, 1.66664198e-1F, 4.99999911e-1F, 1.0F, 1.0F);
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_scalef_ps(power.raw, n.raw)};
#else
  // 2^n is applied in halves, since it may not be a normal number itself.
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const auto whole = hn::NearestInt(n);  // Unlike ConvertTo, it is defined for a NaN.
  const auto half = hn::ShiftRight<1>(whole);
  const auto bias = hn::Set(integers, 127);
  return power * hn::BitCast(kFloats, hn::ShiftLeft<23>(half + bias)) *
         hn::BitCast(kFloats, hn::ShiftLeft<23>(whole - half + bias));
#endif
}

/// An odd polynomial near zero, and 1 - 2 / (e^2x + 1) where that does not cancel.
HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector square = x * x;
  const Vector near = hn::MulAdd(polynomial(square, -5.70498872745e-3F, 2.06390887954e-2F, -5.37397155531e-2F,
                                            1.33314422036e-1F, -3.33332819422e-1F) *
                                     square,
                                 size, size);
  const Vector far = splat(1) - splat(2) / (exp(size + size) + splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.625F), near, far), x);
}

}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
