#include "cuda/generate/indexer.h"

namespace kiln::cuda {

Size Indexer::name(const Size& value, const Size& bound) {
  if (value.is_constant() || value.symbol_name() != nullptr) return value;
  const Size first_lane = value - writer_.lane();
  const Size offset = writer_.varies(value) && !writer_.varies(first_lane) ? writer_.lane() : 0;
  const Size rest = value - offset;
  if (rest.is_constant()) return value;
  const int64_t factor = rest.known_factor();
  const Code variable = writer_.let("Index", writer_.print(*divide_exactly(rest, factor)));
  return writer_.variable(variable, ceil_divide(bound, factor)) * factor + offset;
}

Index Indexer::split(Size position, const Shape& shape) {
  Index index(shape.size(), 0);
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const Size outer_count = product(std::span(shape).first(axis));
    if (shape[axis] == 1) continue;
    if (outer_count == 1) {
      index[axis] = position;
      break;
    }
    const Size outer = name(floor_divide(position, shape[axis]), outer_count);
    index[axis] = name(position - outer * shape[axis], shape[axis]);
    wholes_.emplace(format("{};{};{}", outer, shape[axis], index[axis]), position);
    position = outer;
  }
  return index;
}

Size Indexer::flatten(const Index& index, const Shape& shape) const {
  struct Digit {
    Size value;
    Size base;
  };
  std::vector<Digit> digits;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Digit digit{index[axis], shape[axis]};
    for (; !digits.empty(); digits.pop_back()) {
      const auto whole = wholes_.find(format("{};{};{}", digits.back().value, digit.base, digit.value));
      if (whole == wholes_.end()) break;
      digit = {whole->second, digits.back().base * digit.base};
    }
    digits.push_back(digit);
  }
  Size position = 0;
  for (const Digit& digit : digits) position = position * digit.base + digit.value;
  return position;
}

Index Indexer::reshape(const Index& index, const Shape& from, const Shape& to) {
  const auto part = [](const Shape& sizes, int begin, int end) {
    return Shape(sizes.begin() + begin, sizes.begin() + end);
  };
  Index result(to.size(), 0);
  for (const auto& [from_begin, from_end, to_begin, to_end] : reshape_groups(from, to)) {
    const Size position = flatten(part(index, from_begin, from_end), part(from, from_begin, from_end));
    const Index coordinates = split(position, part(to, to_begin, to_end));
    std::copy(coordinates.begin(), coordinates.end(), result.begin() + to_begin);
  }
  return result;
}

}  // namespace kiln::cuda
