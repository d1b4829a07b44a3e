#pragma once

#include <limits>
#include <type_traits>

namespace kiln {

/// One element in another type. Floats saturate as integers, and a NaN is zero.
template <typename To, typename From>
To convert_element(From x) {
  if constexpr (std::is_class_v<From>) {
    return convert_element<To>(static_cast<float>(x));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    // The largest integer may round up, to a float that does not fit.
    constexpr auto kLow = static_cast<From>(Limits::min()), kHigh = static_cast<From>(Limits::max());
    const From held = x < kLow ? kLow : x < kHigh ? x : 0;
    return x >= kHigh ? Limits::max() : static_cast<To>(held);
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace kiln
