#include "stages/agenda.h"

#include <algorithm>
#include <utility>

namespace kiln {

Agenda::Agenda(std::span<const Requirement> requirements, const IsKnown& is_known)
    : requirements_(requirements), symbols_(requirements.size()), unknown_counts_(requirements.size()) {
  std::unordered_map<std::string, int> mentions;
  for (size_t number = 0; number < requirements.size(); ++number) {
    requirements[number].left.collect_symbols(symbols_[number]);
    requirements[number].right.collect_symbols(symbols_[number]);
    for (const std::string& symbol : symbols_[number]) {
      ++mentions[symbol];
      if (is_known(symbol)) continue;
      awaiting_[symbol].push_back(number);
      ++unknown_counts_[number];
    }
    if (unknown_counts_[number] == 0) due_.push_back(number);
  }
  for (size_t number = 0; number < requirements.size(); ++number) {
    const auto rarest =
        std::ranges::min_element(symbols_[number], {}, [&](const std::string& symbol) { return mentions.at(symbol); });
    if (rarest != symbols_[number].end()) by_rarest_symbol_[*rarest].push_back(number);
  }
}

void Agenda::learn(const std::string& symbol) {
  for (const size_t number : std::exchange(awaiting_[symbol], {})) {
    if (--unknown_counts_[number] == 0) due_.push_back(number);
  }
}

std::vector<Requirement> Agenda::take_due() { return listed(std::exchange(due_, {})); }

std::vector<Requirement> Agenda::within(const Bindings& symbols) const {
  const auto is_inside = [&](size_t number) {
    return std::ranges::all_of(symbols_[number], [&](const std::string& symbol) { return symbols.contains(symbol); });
  };
  Numbers numbers;
  for (const auto& [symbol, range] : symbols) {
    const auto found = by_rarest_symbol_.find(symbol);
    if (found != by_rarest_symbol_.end()) std::ranges::copy_if(found->second, std::back_inserter(numbers), is_inside);
  }
  return listed(std::move(numbers));
}

std::vector<Requirement> Agenda::listed(Numbers numbers) const {
  std::ranges::sort(numbers);
  std::vector<Requirement> list;
  list.reserve(numbers.size());
  for (const size_t number : numbers) list.push_back(requirements_[number]);
  return list;
}

}  // namespace kiln
