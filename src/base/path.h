#pragma once

#include <algorithm>
#include <string_view>

namespace kiln {

/// In any case. `extension` is in lower case, with its dot.
inline bool has_extension(std::string_view path, std::string_view extension) {
  const auto lowered = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return path.size() >= extension.size() &&
         std::ranges::equal(path.substr(path.size() - extension.size()), extension, {}, lowered);
}

}  // namespace kiln
