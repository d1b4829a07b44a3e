#pragma once

#include <format>
#include <string>
#include <type_traits>

namespace kiln {
namespace detail {

/// Anything with a `to_string` of its own is formatted through it. Numbers are not, though they convert to such types.
template <typename T>
decltype(auto) printable(const T& value) {
  if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return (value);
  }
}

/// Out of line, so that the formatting code is compiled once.
std::string format_arguments(std::string_view pattern, std::format_args arguments);

}  // namespace detail

template <typename... Arguments>
using Pattern = std::format_string<decltype(detail::printable(std::declval<const Arguments&>()))...>;

/// An object, so that an argument from `std` does not bring `std::format` into the lookup.
inline constexpr auto format = []<typename... Arguments>(Pattern<Arguments...> pattern,
                                                         const Arguments&... arguments) static {
  return [&](const auto&... values) {
    return detail::format_arguments(pattern.get(), std::make_format_args(values...));
  }(detail::printable(arguments)...);
};

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += format("{}{}", before, item);
    before = separator;
  }
  return text;
}

/// "[1, 2, 3]"
template <typename Range>
std::string bracketed(const Range& items) {
  return "[" + join(items) + "]";
}

}  // namespace kiln
