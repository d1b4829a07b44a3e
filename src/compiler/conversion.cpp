#include "compiler/conversion.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace kiln {
namespace {

template <typename From, typename To>
constexpr bool kConverts =
    std::is_integral_v<From> ? std::is_integral_v<To> : !std::is_integral_v<To> && sizeof(From) < sizeof(To);

template <typename T>
T read(const T& element) {
  return element;
}

bool read(const bool& element) { return reinterpret_cast<const uint8_t&>(element) != 0; }

template <typename From, typename To>
bool convert(std::span<const From> from, To* to) {
  bool fits = true;
  for (const From& element : from) {
    const From value = read(element);
    const To converted = *to++ = static_cast<To>(+value);
    if constexpr (std::is_integral_v<To>) fits &= std::cmp_equal(+value, +converted);
  }
  return fits;
}

}  // namespace

bool converts_implicitly(DType from, DType to) {
  return dispatch(
      from, [&]<typename From>(From) { return dispatch(to, []<typename To>(To) { return kConverts<From, To>; }); });
}

bool has_odd_booleans(const Tensor& tensor) {
  const std::span bytes(static_cast<const uint8_t*>(tensor.data()), tensor.count());
  return std::ranges::fold_left(bytes, uint8_t{0}, std::bit_or<uint8_t>()) > 1;
}

bool convert_exactly(const Tensor& from, const Tensor& to) {
  return dispatch(from.dtype(), [&]<typename From>(From) {
    return dispatch(to.dtype(), [&]<typename To>(To) {
      if constexpr (kConverts<From, To>)
        return convert(std::span(from.data<const From>(), from.count()), to.data<To>());
      return false;
    });
  });
}

}  // namespace kiln
