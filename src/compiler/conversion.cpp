#include "compiler/conversion.h"

#include <utility>

namespace kiln {
namespace {

template <typename From, typename To>
constexpr bool kConverts =
    std::is_integral_v<From> ? std::is_integral_v<To> : !std::is_integral_v<To> && sizeof(From) < sizeof(To);

template <typename From, typename To>
bool convert(std::span<const From> from, To* to) {
  bool fits = true;
  for (const From value : from) {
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
