#include "import/symbols.h"

#include <charconv>
#include <utility>

#include "base/error.h"
#include "ops/arithmetic.h"

namespace kiln {
namespace {

constexpr std::string_view kUsually = "_usually_";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// What exporters write for a size that they know nothing about.
bool is_placeholder(std::string_view name) { return name.empty() || name == "?" || name == "-1" || name == "None"; }

}  // namespace

std::string take_name(const std::string& wanted, std::set<std::string>& taken) {
  const auto numbered = [&](int64_t number) { return number == 1 ? wanted : format("{}_{}", wanted, number); };
  // A search by halves, since thousands may want one name. `used` is always taken or 0, and `free` never is.
  int64_t used = 0, free = 1;
  while (taken.contains(numbered(free))) used = std::exchange(free, 2 * free);
  while (free - used > 1) (taken.contains(numbered((used + free) / 2)) ? used : free) = (used + free) / 2;
  return *taken.insert(numbered(free)).first;
}

InputAxis usually(std::string_view input, size_t axis, int64_t size) {
  return {-1, format("{}_{}{}{}", input, axis, kUsually, size)};
}

std::optional<int64_t> usual_size(std::string_view symbol) {
  const size_t mark = symbol.rfind(kUsually);
  if (mark == std::string_view::npos) return std::nullopt;
  int64_t size = 0;
  const auto [end, error] = std::from_chars(symbol.begin() + mark + kUsually.size(), symbol.end(), size);
  return error == std::errc() ? std::optional(size) : std::nullopt;
}

Value Symbols::add_input(Graph& graph, std::string_view name, DType dtype, const std::optional<InputShape>& declared) {
  const auto found = hints_.find(name);
  const InputHint* hint = found == hints_.end() ? nullptr : &found->second;
  if (!declared && hint == nullptr) {
    graph.add_input(std::string(name), {dtype, {}});
    throw Unhinted("its rank is not declared", {{std::string(name), Need::Rank}});
  }
  const InputShape own = declared ? *declared : InputShape(hint->shape.size());
  const InputShape& hinted = hint != nullptr ? hint->shape : own;
  if (hinted.size() != own.size()) fail("it has rank {}, but is given rank {}", own.size(), hinted.size());
  Shape shape;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    const bool is_hinted = hinted[axis].size >= 0 || !hinted[axis].name.empty();
    if (own[axis].size >= 0 && hinted[axis].size >= 0 && own[axis].size != hinted[axis].size)
      fail("its axis {} has size {}, but is given size {}", axis, own[axis].size, hinted[axis].size);
    const Size& size =
        shape.emplace_back(size_of(name, axis, own[axis].size < 0 && is_hinted ? hinted[axis] : own[axis]));
    if (own[axis].size >= 0 || is_placeholder(own[axis].name)) continue;
    graph.require(size, Requirement::Relation::Equal, declared_.emplace(own[axis].name, size).first->second,
                  "sizes that the model gives one name are {} and {}");
  }
  const Value input = graph.add_input(std::string(name), {dtype, shape});
  if (hint == nullptr || !hint->values) return widen(input);
  return constant(graph, Tensor::from_integers(dtype, evaluate(shape), *hint->values));
}

Size Symbols::size_of(std::string_view input, size_t position, const InputAxis& axis) {
  if (axis.size > Size::kLargest) fail("the size {} is too large", axis.size);
  if (axis.size >= 0) return axis.size;
  if (is_placeholder(axis.name)) return fresh(format("{}_{}", input, position));
  if (!by_name_.contains(axis.name)) by_name_.emplace(axis.name, fresh(axis.name));
  return by_name_.at(axis.name);
}

Size Symbols::fresh(std::string_view hint) {
  std::string name;
  for (const char c : hint) name += is_letter(c) || is_digit(c) ? c : '_';
  // The builder names the counts of NonZero in the same space.
  if (!is_letter(name.front()) || name.starts_with("nonzero")) name.insert(0, "size_");
  return Size::symbol(take_name(name, taken_));
}

}  // namespace kiln
