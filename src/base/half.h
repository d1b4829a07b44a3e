#pragma once

#include <bit>
#include <cstdint>

namespace kiln {

/// IEEE binary16 storage. Narrowing rounds to nearest even and overflows to infinity.
struct Half {
  uint16_t bits = 0;

  Half() = default;
  explicit Half(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffff;
    // Adding one half leaves a subnormal's rounded bits at the bottom of the mantissa.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    const uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    const uint32_t finite = magnitude < 0x38800000 ? subnormal : normal;
    bits = (word >> 16 & 0x8000) | (magnitude >= 0x47800000 ? special : finite);
  }
  operator float() const {  // NOLINT(google-explicit-constructor): widening is exact.
    const uint32_t magnitude = (bits & 0x7fffU) << 13;
    const uint32_t finite = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
    return std::bit_cast<float>((bits & 0x8000U) << 16 | (magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite));
  }
};

/// The upper half of a float. Narrowing rounds to nearest even.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    bits = (word & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  operator float() const {  // NOLINT(google-explicit-constructor): widening is exact.
    return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
  }
};

/// E4M3: three bits of mantissa, up to 448, and no infinity. Narrowing rounds to nearest even and saturates.
struct Float8 {
  static constexpr float kLargest = 448;
  uint8_t bits = 0;

  Float8() = default;
  explicit Float8(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffff;
    // Adding 2^14 leaves a subnormal's rounded bits at the bottom of the mantissa.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) - 0x46800000;
    const uint32_t normal = (magnitude - 0x3c000000 + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
    const uint32_t special = magnitude > 0x7f800000 ? 0x7f : 0x7e;
    const uint32_t finite = magnitude < 0x3c800000 ? subnormal : normal;
    bits = (word >> 24 & 0x80) | (magnitude >= std::bit_cast<uint32_t>(kLargest) ? special : finite);
  }
  operator float() const {  // NOLINT(google-explicit-constructor): widening is exact.
    const uint32_t magnitude = bits & 0x7fU;
    const uint32_t finite = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude << 20) * 0x1p120F);
    return std::bit_cast<float>((bits & 0x80U) << 24 | (magnitude == 0x7f ? 0x7fc00000 : finite));
  }
};

}  // namespace kiln
