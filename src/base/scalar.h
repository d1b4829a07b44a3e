// What each elementwise op means on one element. It includes nothing, so that NVRTC compiles it as well as the host.
// Functions are named as in the op table. The includer supplies the base functions (floor, ceil, round, sqrt, exp, log,
// sin, cos, tanh, erf, fmod, powf and the like), which differ by target.
#pragma once

namespace kiln::scalar {

template <typename T>
inline constexpr bool kIsFloat = false;
template <>
inline constexpr bool kIsFloat<float> = true;
template <>
inline constexpr bool kIsFloat<double> = true;

template <typename T>
inline constexpr bool kIsSigned = T(-1) < T(0);

// clang-format off
template <typename T> T negate(T x) { return T(-x); }
template <typename T> T absolute(T x) { return x <= T(0) ? T(T(0) - x) : x; }
template <typename T> T sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; }
template <typename T> T add(T a, T b) { return T(a + b); }
template <typename T> T subtract(T a, T b) { return T(a - b); }
template <typename T> T multiply(T a, T b) { return T(a * b); }
template <typename T> bool equal(T a, T b) { return a == b; }
template <typename T> bool less(T a, T b) { return a < b; }
template <typename T> bool less_equal(T a, T b) { return a <= b; }
template <typename T> T select(bool condition, T a, T b) { return condition ? a : b; }

// Logical on bool, bitwise on integers.
template <typename T> T invert(T x) { return T(~x); }
inline bool invert(bool x) { return !x; }
template <typename T> T both(T a, T b) { return T(a & b); }
template <typename T> T either(T a, T b) { return T(a | b); }
template <typename T> T differ(T a, T b) { return T(a ^ b); }

// A NaN on either side wins.
// NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself.
template <typename T> T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <typename T> T maximum(T a, T b) { return a > b || a != a ? a : b; }
// NOLINTEND(misc-redundant-expression)
// clang-format on

/// Integers truncate. A zero divisor gives zero, and nothing traps.
template <typename T>
T divide(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (b == T(0)) return T(0);
    if (kIsSigned<T> && b == T(-1)) return T(0ULL - static_cast<unsigned long long>(a));
  }
  return T(a / b);
}

/// Takes the sign of `a`. For floats the includer supplies overloads that call fmod.
template <typename T>
T remainder(T a, T b) {
  return b == T(0) || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}

/// For floats the includer supplies overloads that call pow.
template <typename T>
T power(T base, T exponent) {
  if (kIsSigned<T> && exponent < T(0)) return absolute(base) != T(1) ? T(0) : exponent % 2 == 0 ? T(1) : base;
  unsigned long long result = 1;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): the sign is meant to extend.
  for (auto factor = static_cast<unsigned long long>(base); exponent != T(0); exponent = T(exponent / 2)) {
    if (exponent % 2 != 0) result *= factor;
    factor *= factor;
  }
  return T(result);
}

}  // namespace kiln::scalar
