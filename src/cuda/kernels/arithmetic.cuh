// The base functions that scalar.h leaves to the target, and faster forms for results that are stored in 16 bits.
#pragma once

#include "overflow.cuh"
#include "scalar.h"

namespace kiln::scalar {

using ::ceil, ::cos, ::erf, ::exp, ::floor, ::log, ::sin, ::sqrt, ::tanh;

// clang-format off
template <typename T> T round(T x) { return ::rint(x); }
inline float remainder(float a, float b) { return ::fmodf(a, b); }
inline double remainder(double a, double b) { return ::fmod(a, b); }
inline float power(float base, float exponent) { return ::powf(base, exponent); }
inline double power(double base, double exponent) { return ::pow(base, exponent); }
// clang-format on

#if __CUDA_ARCH__ >= 800
inline float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

/// The result is widened again if `To` is narrow. Floats saturate into integers, and NaN gives zero.
template <typename To, typename From>
auto cast(From x) {
  if constexpr (kIsNarrow<To>) {
    return widen(narrow<To>(float(x)));
  } else if constexpr (kIsSame<To, Float8>) {
    return widen(Float8{uint8_t(float8_pair(float(x), 0))});
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kIsSame<To, bool>) {
    constexpr To highest = To(~0ULL >> (64 - 8 * sizeof(To) + kIsSigned<To>));
    constexpr To lowest = To(~highest);
    return x != x ? To(0) : x <= From(lowest) ? lowest : x >= From(highest) ? highest : To(x);
  } else {
    return To(x);
  }
}

}  // namespace kiln::scalar

namespace kiln::approximate {

inline float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float exp(float x) { return exp2(x * 1.44269504f); }

inline float divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float sqrt(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float silu(float x) {
  const float half = 0.5f * x;
  return half + half * tanh(half);
}

/// The erf form is fitted by the tanh of a quintic, to within 3e-5. Its square is capped where the quintic would turn.
template <bool TanhForm>
float gelu(float x) {
  const float square = TanhForm ? x * x : fminf(x * x, 50.0f);
  const float slope = TanhForm ? 0.797884561f + 0.0356774081f * square
                               : 0.797507884f + square * (0.0370056460f - 0.000351516787f * square);
  const float half = 0.5f * x;
  return half + half * tanh(x * slope);
}

}  // namespace kiln::approximate
