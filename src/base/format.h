#pragma once

#include <fmt/core.h>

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

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

}  // namespace detail

template <typename... Arguments>
using Pattern = fmt::format_string<decltype(detail::printable(std::declval<const Arguments&>()))...>;

template <typename... Arguments>
std::string format(Pattern<Arguments...> pattern, const Arguments&... arguments) {
  return [&](const auto&... values) {
    return detail::format_arguments(pattern, fmt::make_format_args(values...));
  }(detail::printable(arguments)...);
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += kiln::format("{}{}", before, item);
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
