// What Sort and Suppress compare. It includes nothing, so that NVRTC compiles it as well as the host.
#pragma once

namespace kiln::ordering {

template <bool IsWide>
struct Unsigned {
  using Type = unsigned;
};
template <>
struct Unsigned<true> {
  using Type = unsigned long long;
};

template <typename T>
using KeyOf = typename Unsigned<sizeof(T) == 8>::Type;

/// An unsigned integer that rises along the sorted order. The two zeros are equal, and all NaNs are the greatest.
template <typename T>
KeyOf<T> sort_key(T x, bool descending) {
  using Key = KeyOf<T>;
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  Key key;
  if constexpr (T(0.5) != T(0) && sizeof(T) > 1) {
    const auto bits = __builtin_bit_cast(Key, x);
    key = x != x ? ~Key(0) : x < T(0) ? ~bits : bits | kSign;  // NOLINT(misc-redundant-expression)
  } else {
    key = Key(x) ^ (T(-1) < T(0) ? kSign : 0);  // NOLINT(bugprone-signed-char-misuse): the sign is meant to extend.
  }
  return descending ? ~key : key;
}

/// Positions break ties, so no two entries of a row are equal and any sort of them is stable.
template <typename Key>
struct alignas(2 * sizeof(Key)) Entry {
  Key key;
  unsigned position;

  bool operator<(const Entry& other) const {
    if constexpr (sizeof(Key) == 4)
      return (0x100000000ULL * key | position) < (0x100000000ULL * other.key | other.position);
    return key < other.key || (key == other.key && position < other.position);
  }
};

struct Box {
  float top, left, bottom, right;
};

/// Never fused with a sum, so that a pair of boxes on the threshold is judged alike on every device.
inline float area(float height, float width) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(height, width);
#else
  return height * width;
#endif
}

/// Whether the intersection over the union exceeds the threshold.
inline bool overlaps(const Box& a, const Box& b, float threshold) {
  const auto least = [](float x, float y) { return x < y ? x : y; };
  const auto most = [](float x, float y) { return x > y ? x : y; };
  const float shared = area(most(least(a.bottom, b.bottom) - most(a.top, b.top), 0),
                            most(least(a.right, b.right) - most(a.left, b.left), 0));
  const float all = area(a.bottom - a.top, a.right - a.left) + area(b.bottom - b.top, b.right - b.left) - shared;
  return shared > 0 && shared / all > threshold;
}

}  // namespace kiln::ordering
