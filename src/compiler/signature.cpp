#include "compiler/signature.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "compiler/size_guess.h"
#include "stages/cut.h"

namespace kiln {
namespace {

void check_range(const std::string& name, const ShapeRange& range) {
  if (!std::ranges::equal(range.minimum, range.optimum, std::less_equal()) ||
      !std::ranges::equal(range.optimum, range.maximum, std::less_equal())) {
    fail("input \"{}\" needs minimum <= optimum <= maximum on each axis, but has {}, {} and {}", name,
         bracketed(range.minimum), bracketed(range.optimum), bracketed(range.maximum));
  }
}

[[noreturn]] void fail_with_shape(const Port& input, const Integers& shape, const std::string& detail) {
  fail("input \"{}\" has the shape {}, but the model takes {}{}", input.name, bracketed(shape),
       bracketed(input.type.shape), detail);
}

}  // namespace

size_t find_port(std::span<const Port> ports, std::string_view name, size_t hint, std::string_view role) {
  if (hint < ports.size() && ports[hint].name == name) return hint;
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(format("\"{}\"", port.name));
  fail("the model has no {} \"{}\". Its {}s are: {}", role, name, role, names.empty() ? "none" : join(names));
}

Signature::Signature(const Graph& graph, std::shared_ptr<const ShapeReader> reader, std::vector<Profile> allowed)
    : requirements_(graph.requirements()), reader_(std::move(reader)), allowed_(std::move(allowed)) {
  for (const Value input : graph.inputs()) inputs_.push_back({graph.input_name(inputs_.size()), input.type()});
  for (const auto& [name, value] : graph.outputs()) outputs_.push_back({name, value.type()});
  // A staged program asks for an output's memory once it knows the size.
  if (!has_control(graph)) counts_ = counts_of(graph);
  std::unordered_map<std::string, Dependence> known;
  for (const Count& count : counts_) known[count.symbol] = Dependence::Bounded;
  for (const Port& input : inputs_) {
    for (const Size& size : input.type.shape) {
      if (const std::string* symbol = size.symbol_name()) known[*symbol] = Dependence::None;
    }
  }
  if (reader_) {
    for (const std::string& symbol : reader_->symbols()) known[symbol] = Dependence::None;
  }
  const auto dependence_of = [&](std::span<const Size> sizes) {
    std::set<std::string> symbols;
    for (const Size& size : sizes) size.collect_symbols(symbols);
    Dependence most = Dependence::None;
    for (const std::string& symbol : symbols)
      most = std::max(most, known.contains(symbol) ? known[symbol] : Dependence::Open);
    return most;
  };
  for (const Requirement& requirement : requirements_) {
    if (dependence_of(std::array{requirement.left, requirement.right}) != Dependence::None)
      late_requirements_.push_back(requirement);
  }
  for (const Port& output : outputs_) dependences_.push_back(dependence_of(output.type.shape));
  awaits_sizes_ =
      !late_requirements_.empty() || std::ranges::count(dependences_, Dependence::None) < std::ssize(outputs_);
}

void Signature::check_allowed(std::span<const Integers> shapes) const {
  std::vector<std::string> misses;
  for (const Profile& profile : allowed_) {
    const auto shape_of = [&](const std::string& name) { return shapes[find_port(inputs_, name, 0, "input")]; };
    const auto miss = std::ranges::find_if(profile, [&](const auto& entry) {
      return !std::ranges::equal(entry.second.minimum, shape_of(entry.first), std::less_equal()) ||
             !std::ranges::equal(shape_of(entry.first), entry.second.maximum, std::less_equal());
    });
    if (miss == profile.end()) return;
    constexpr size_t kMostListed = 4;
    if (misses.size() == kMostListed) continue;
    misses.push_back(format("input \"{}\" is {}, not from {} to {}", miss->first, bracketed(shape_of(miss->first)),
                            bracketed(miss->second.minimum), bracketed(miss->second.maximum)));
  }
  if (misses.empty()) return;
  fail("the engine is strict, and no profile has these shapes: {}. Add a profile, or build without strict",
       join(misses, "; "));
}

void Signature::bind_input(size_t index, const Integers& shape, Bindings& sizes) const {
  const Port& input = inputs_[index];
  if (shape.size() != input.type.shape.size())
    fail_with_shape(input, shape, format(", of rank {}", input.type.shape.size()));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Size& size = input.type.shape[axis];
    const int64_t given = shape[axis];
    const std::string* symbol = size.symbol_name();
    if (const Range range = size.range(); !range.contains(given)) {
      fail_with_shape(input, shape,
                      size.is_constant() ? "" : format(", with {} from {} to {}", size, range.low, range.high));
    }
    if (symbol == nullptr) continue;
    const int64_t bound = sizes.emplace(*symbol, Range{given, given}).first->second.low;
    if (bound == given) continue;
    const auto sharers = [&] {
      std::vector<std::string> names;
      for (const Port& other : inputs_) {
        if (std::ranges::contains(other.type.shape, size)) names.push_back(format("\"{}\"", other.name));
      }
      return join(names);
    };
    fail_with_shape(input, shape,
                    format(", and {} is already {}. It must be the same throughout {}", size, bound, sharers()));
  }
}

Bindings Signature::bind_shapes(std::span<const Integers> shapes) const {
  Bindings sizes;
  for (size_t index = 0; index < inputs_.size(); ++index) bind_input(index, shapes[index], sizes);
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Integers expected = evaluate(inputs_[index].type.shape, sizes);
    if (expected != shapes[index]) fail_with_shape(inputs_[index], shapes[index], ", here " + bracketed(expected));
  }
  return sizes;
}

Bindings Signature::bind(std::span<const Integers> shapes, const Bindings& read) const {
  Bindings sizes = bind_shapes(shapes);
  sizes.insert(read.begin(), read.end());
  bound_counts(counts_, sizes);
  try {
    for (const Requirement& requirement : requirements_) requirement.check(sizes);
  } catch (const Failure& failure) {
    std::vector<std::string> given;
    for (const Port& input : inputs_) given.push_back(format("\"{}\" {}", input.name, bracketed(shapes[given.size()])));
    fail("the model cannot take the input shapes {}: {}", join(given), failure.what());
  }
  return sizes;
}

Bindings Signature::settle(Bindings sizes, const Bindings& found) const {
  for (const auto& [symbol, value] : found) sizes[symbol] = value;
  for (const Requirement& requirement : late_requirements_) requirement.check(sizes);
  return sizes;
}

Bindings Signature::optimum(const Profile& profile) const {
  Bindings sizes;
  for (const auto& [name, range] : profile) {
    check_range(name, range);
    bind_input(find_port(inputs_, name, 0, "input"), range.optimum, sizes);
  }
  std::vector<Type> types;
  for (const Port& input : inputs_) types.push_back(input.type);
  guess_sizes(types, requirements_, sizes);
  std::vector<Integers> shapes;
  for (const Port& input : inputs_) shapes.push_back(evaluate(input.type.shape, sizes));
  if (!reader_) return bind(shapes);
  sizes = reader_->guess(bind(shapes));
  bound_counts(counts_, sizes);
  return sizes;
}

}  // namespace kiln
