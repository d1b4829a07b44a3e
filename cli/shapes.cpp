#include "shapes.h"

#include <algorithm>
#include <charconv>
#include <tensorkiln/tensorkiln.hpp>

namespace kiln::cli {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::optional<Sizes> parse_sizes(std::string_view text) {
  Sizes sizes;
  if (text == "scalar") return sizes;
  for (const std::string& part : split(text, 'x')) {
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), sizes.emplace_back());
    if (error != std::errc() || *end != '\0' || sizes.back() < 0) return std::nullopt;
  }
  return sizes;
}

void add_shape(const std::string& text, Settings& settings) {
  const Error malformed("cannot read --shape " + text + ". Write NAME=8x128, or NAME=MINIMUM:OPTIMUM:MAXIMUM");
  const size_t equals = text.rfind('=');
  if (equals == text.npos) throw malformed;
  std::vector<Sizes> shapes;
  for (const std::string& part : split(text.substr(equals + 1), ':')) {
    const std::optional<Sizes> sizes = parse_sizes(part);
    if (!sizes || (!shapes.empty() && sizes->size() != shapes[0].size())) throw malformed;
    shapes.push_back(*sizes);
  }
  if (shapes.size() != 1 && shapes.size() != 3) throw malformed;
  settings.profiles.resize(std::max<size_t>(settings.profiles.size(), 1));
  settings.profiles[0][text.substr(0, equals)] = {shapes.front(), shapes[shapes.size() / 2], shapes.back()};
}

}  // namespace kiln::cli
