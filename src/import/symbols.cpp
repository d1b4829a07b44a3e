#include "import/symbols.h"

#include "base/error.h"

namespace kiln {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// What exporters write for a size that they know nothing about.
bool is_placeholder(std::string_view name) { return name.empty() || name == "?" || name == "-1" || name == "None"; }

}  // namespace

std::string take_name(const std::string& wanted, std::set<std::string>& taken) {
  std::string name = wanted;
  for (int number = 2; !taken.insert(name).second; ++number) name = format("{}_{}", wanted, number);
  return name;
}

Size Symbols::size_of(std::string_view input, size_t axis, int64_t declared, std::string_view name) {
  if (declared > Size::kLargest) fail("the size {} is too large", declared);
  if (declared >= 0) return declared;
  if (is_placeholder(name)) return fresh(format("{}_{}", input, axis));
  if (!by_name_.contains(name)) by_name_.emplace(name, fresh(name));
  return by_name_.find(name)->second;
}

Shape Symbols::shape_of(std::string_view input, const Integers& declared) {
  Shape shape;
  for (const int64_t size : declared) shape.push_back(size_of(input, shape.size(), size));
  return shape;
}

Size Symbols::fresh(std::string_view hint) {
  std::string name;
  for (const char c : hint) name += is_letter(c) || is_digit(c) ? c : '_';
  // The builder names the counts of NonZero in the same space.
  if (!is_letter(name.front()) || name.starts_with("nonzero")) name.insert(0, "size_");
  return Size::symbol(take_name(name, taken_));
}

}  // namespace kiln
