#include "import/onnx/symbols.h"

#include "base/error.h"
#include "import/onnx/tensors.h"

namespace kiln::onnx {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// What exporters write for a size that they know nothing about.
bool is_placeholder(std::string_view name) { return name.empty() || name == "?" || name == "-1" || name == "None"; }

}  // namespace

Shape Symbols::shape_of(const ValueInfoProto& input) {
  if (!input.shape) fail("its rank is not declared. Give it a shape, with names for the dynamic dimensions");
  Shape shape;
  for (const auto& [value, name] : *input.shape) {
    if (value > Size::kLargest) fail("the size {} is too large", value);
    if (value >= 0) {
      shape.emplace_back(value);
    } else if (is_placeholder(name)) {
      shape.push_back(fresh(format("{}_{}", input.name, shape.size())));
    } else {
      if (!by_name_.contains(name)) by_name_[name] = fresh(name);
      shape.push_back(by_name_[name]);
    }
  }
  return shape;
}

Size Symbols::fresh(std::string_view hint) {
  std::string name;
  for (const char c : hint) name += is_letter(c) || is_digit(c) ? c : '_';
  // The builder names the counts of NonZero in the same space.
  if (!is_letter(name.front()) || name.starts_with("nonzero")) name.insert(0, "size_");
  return Size::symbol(take_name(name, taken_));
}

}  // namespace kiln::onnx
