#include "cuda/problems.h"

#include <algorithm>

#include "base/format.h"
#include "ir/text.h"

namespace kiln::cuda {
namespace {

std::set<std::string> symbols_of(const Region& region) {
  std::set<std::string> names;
  const auto collect = [&](const Shape& sizes) {
    for (const Size& size : sizes) size.collect_symbols(names);
  };
  for (const Node* node : region.body().nodes()) {
    collect(node->output().shape());
    for (const auto& [name, attribute] : node->attributes().entries()) {
      if (const Shape* sizes = std::get_if<Shape>(&attribute)) collect(*sizes);
    }
  }
  return names;
}

/// The shape whose elements the step's work is proportional to.
const Shape& domain_of(const Region& region) {
  if (region.anchor() != nullptr) return region.anchor()->output().shape();
  return region.reductions().empty() ? region.node().output().shape() : region.reductions().front()->input(0).shape();
}

bool has_no_empty_tensor(const Region& region, const Bindings& sizes) {
  return std::ranges::all_of(region.body().nodes(), [&](const Node* node) {
    return std::ranges::all_of(node->output().shape(), [&](const Size& size) { return size.range(sizes).high > 0; });
  });
}

}  // namespace

bool sets_symbol(const Step& step) {
  return step.region.anchor() != nullptr && step.region.anchor()->op() == Op::NonZero;
}

std::vector<std::string> device_symbols_of(const Schedule& schedule) {
  std::vector<std::string> symbols;
  for (const Step& step : schedule.steps) {
    if (sets_symbol(step)) symbols.push_back(step.region.anchor()->attributes().text("symbol"));
  }
  return symbols;
}

Problem Problems::at(int step, const Bindings& sizes) const {
  const Region& region = schedule.steps[step].region;
  const std::optional<int> sequel = schedule.steps[step].sequel;
  const std::set<std::string> used = symbols_of(region);
  const bool depends_on_data =
      std::ranges::any_of(device_symbols, [&](const std::string& name) { return used.contains(name); });
  return {region,
          architecture,
          precision,
          sizes,
          depends_on_data ? device_symbols : std::vector<std::string>(),
          sequel && !depends_on_data ? &schedule.steps[*sequel].region : nullptr};
}

std::string Problems::signature(int step) const {
  const Region& region = schedule.steps[step].region;
  std::string text = format("{} {} {}", precision, join(device_symbols), to_text(region.body(), kTerse));
  for (const Value input : region.node().inputs())
    text += format(" {}{}", input.dtype(), input.is_constant() ? "!" : "");
  for (const Value output : region.node().outputs()) text += format(" >{}", output.dtype());
  const std::optional<int> sequel = schedule.steps[step].sequel;
  return sequel ? text + " then " + signature(*sequel) : text;
}

std::vector<std::vector<int>> Problems::families() const {
  std::vector<std::vector<int>> families;
  std::unordered_map<std::string, size_t> places;
  for (int step = 0; step < std::ssize(schedule.steps); ++step) {
    const auto [place, is_new] = places.try_emplace(signature(step), families.size());
    if (is_new) families.emplace_back();
    families[place->second].push_back(step);
  }
  return families;
}

double Problems::load(int step, const Bindings& sizes) const {
  const Region& region = schedule.steps[step].region;
  return 1 + static_cast<double>((product(domain_of(region)) + region.operations()).range(sizes).high);
}

std::vector<Bindings> Problems::neighbours(int step, const Bindings& sizes) const {
  const Region& region = schedule.steps[step].region;
  // Outer axes first: they are the ones that vary most.
  std::vector<std::string> symbols;
  for (const Size& size : domain_of(region)) {
    std::set<std::string> names;
    size.collect_symbols(names);
    symbols.append_range(names);
  }
  std::vector<Bindings> neighbours;
  if (symbols.empty()) return neighbours;
  constexpr int64_t kRatio = 8;
  for (const bool larger : {false, true}) {
    Bindings scaled = sizes;
    for (int rung = 0; rung < 2; ++rung) {
      const auto symbol = std::ranges::find_if(
          symbols, [&](const std::string& name) { return larger || scaled.at(name).high >= kRatio / 2; });
      if (symbol == symbols.end()) break;
      const int64_t value = larger ? scaled.at(*symbol).high * kRatio : ceil_divide(scaled.at(*symbol).high, kRatio);
      scaled.at(*symbol) = {value, value};
      if (has_no_empty_tensor(region, scaled) && fits_32_bits(region, scaled)) neighbours.push_back(scaled);
    }
  }
  return neighbours;
}

bool Problems::is_idle(int step, const Bindings& sizes) const {
  const Step& own = schedule.steps[step];
  return !sets_symbol(own) &&
         std::ranges::all_of(own.writes, [&](int slot) { return schedule.slots[slot].byte_count(sizes) == 0; });
}

}  // namespace kiln::cuda
