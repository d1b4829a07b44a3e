#include "passes/shuffle.h"

#include <algorithm>

namespace kiln {

std::optional<Shuffle> Shuffle::of(const Shape& source, const Integers& permutation, const Shape& result) {
  const std::optional<Factoring> factoring = factor(permute(source, permutation), result);
  if (!factoring) return std::nullopt;
  const Integers stored = flatten(permute(factoring->from, inverse(permutation)));
  const Integers positions = inverse(stored);
  Shuffle shuffle;
  shuffle.factors_ = permute(factoring->factors, stored);
  for (const Integers& parts : factoring->to) shuffle.parts_.push_back(permute(positions, parts));
  shuffle.result_ = result;
  return shuffle;
}

Integers Shuffle::natural_order() const {
  Integers leading;
  for (const Integers& parts : parts_) {
    leading.push_back(!parts.empty() ? std::ranges::min(parts) : leading.empty() ? -1 : leading.back());
  }
  Integers order = first_axes(std::ssize(parts_));
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return leading[axis]; });
  return order;
}

bool Shuffle::is_free(const Integers& order) const { return std::ranges::is_sorted(flatten(permute(parts_, order))); }

Value Shuffle::arrange(Value x, const Integers& order) const {
  if (!is_free(order)) x = permuted(reshape(x, factors_), flatten(permute(parts_, order)));
  return reshape(x, permute(result_, order));
}

}  // namespace kiln
