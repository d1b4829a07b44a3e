#include "ir/attributes.h"

#include <algorithm>

#include "base/error.h"

namespace kiln {
namespace {

template <typename T>
const T& get(const std::vector<Attributes::Entry>& entries, std::string_view name) {
  for (const auto& [key, value] : entries) {
    if (key == name && std::holds_alternative<T>(value)) return std::get<T>(value);
  }
  fail("the attribute \"{}\" is missing or of the wrong kind", name);
}

}  // namespace

// Defined here so that the variant's machinery is compiled once.
Attributes::Attributes() = default;
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

void Attributes::set(std::string_view name, Attribute value) {
  const auto place =
      std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.first >= name; });
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, name, std::move(value));
  }
}

bool Attributes::has(std::string_view name) const { return std::ranges::contains(entries_, name, &Entry::first); }
int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(entries_, name); }
double Attributes::real(std::string_view name) const { return get<double>(entries_, name); }
const std::string& Attributes::text(std::string_view name) const { return get<std::string>(entries_, name); }
const Integers& Attributes::integers(std::string_view name) const { return get<Integers>(entries_, name); }
const Shape& Attributes::sizes(std::string_view name) const { return get<Shape>(entries_, name); }
DType Attributes::dtype(std::string_view name) const { return get<DType>(entries_, name); }
Op Attributes::op(std::string_view name) const { return get<Op>(entries_, name); }
const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(entries_, name); }

Window Window::from(const Attributes& attributes) {
  return {attributes.integers("strides"), attributes.integers("dilations"), attributes.sizes("before"),
          attributes.sizes("after")};
}

Attributes Window::to_attributes() const {
  return {{"strides", strides}, {"dilations", dilations}, {"before", before}, {"after", after}};
}

}  // namespace kiln
