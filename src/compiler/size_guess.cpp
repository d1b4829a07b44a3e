#include "compiler/size_guess.h"

#include <algorithm>

#include "import/symbols.h"

namespace kiln {
namespace {

/// One sample: a sentence, a picture or a volume.
int64_t typical_size(size_t axis, size_t rank) {
  if (axis == 0 && rank > 1) return 1;
  return rank == 4 ? 224 : rank > 4 ? 32 : 128;
}

/// Values to try in place of `current`, the nearest first.
Integers alternatives(int64_t current, const Requirement& requirement, const Bindings& sizes) {
  constexpr int64_t kSearched = 2048;
  Integers values;
  for (int64_t value = 1; value <= kSearched; ++value) values.push_back(value);
  for (int64_t value = 2 * kSearched; value <= kSearched * kSearched; value *= 2) values.push_back(value);
  for (const Size& side : {requirement.left, requirement.right}) {
    const int64_t wanted = side.range(sizes).low;
    if (wanted > kSearched && wanted <= Size::kLargest) values.push_back(wanted);
  }
  std::ranges::stable_sort(values, {}, [&](int64_t value) { return std::abs(value - current); });
  return values;
}

class SizeSearch {
 public:
  SizeSearch(std::span<const Requirement> requirements, const Bindings& open)
      : requirements_(requirements), open_(open) {}

  /// Looks for sizes that meet `target` and break fewer requirements in all: by moving its open symbols together, which
  /// keeps a picture square, or one of them alone.
  void repair(const Requirement& target, Bindings& sizes) const {
    std::vector<Bindings> moves(1);
    for (const auto& symbol : open_) {
      if (!target.left.depends_on(symbol.first) && !target.right.depends_on(symbol.first)) continue;
      moves.front().insert(symbol);
      moves.push_back({symbol});
    }
    if (moves.size() == 1) return;
    const Bindings start = sizes;
    int64_t fewest = count_broken(start);
    for (const Bindings& move : moves) {
      Bindings trial = start;
      for (const int64_t value : alternatives(start.at(move.begin()->first).low, target, start)) {
        for (const auto& [name, range] : move)
          trial[name].low = trial[name].high = std::clamp(value, range.low, range.high);
        const int64_t broken = target.holds(trial) ? count_broken(trial) : fewest;
        if (broken >= fewest) continue;
        fewest = broken;
        sizes = trial;
        if (broken == 0) return;
      }
    }
  }

 private:
  int64_t count_broken(const Bindings& sizes) const {
    return std::ranges::count_if(requirements_, [&](const Requirement& each) { return !each.holds(sizes); });
  }

  std::span<const Requirement> requirements_;
  const Bindings& open_;
};

}  // namespace

void guess_sizes(std::span<const Type> inputs, std::span<const Requirement> requirements, Bindings& sizes) {
  Bindings open;  // With their declared ranges.
  for (const Type& input : inputs) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const std::string* symbol = input.shape[axis].symbol_name();
      if (symbol == nullptr || sizes.contains(*symbol)) continue;
      const Range range = open[*symbol] = input.shape[axis].range();
      const int64_t typical = usual_size(*symbol).value_or(typical_size(axis, input.shape.size()));
      const int64_t value = std::clamp(typical, range.low, range.high);
      sizes[*symbol] = {value, value};
    }
  }
  repair_sizes(open, requirements, sizes);
}

void repair_sizes(const Bindings& open, std::span<const Requirement> requirements, Bindings& sizes) {
  const SizeSearch search(requirements, open);
  for (const Requirement& requirement : requirements) {
    if (!requirement.holds(sizes)) search.repair(requirement, sizes);
  }
}

}  // namespace kiln
