// A shape function takes numbers, not symbols. Trying it on many shapes shows which of its sizes are constant, and
// which are those of an input. The rest get symbols of their own, and every run checks what was concluded.
#include "ops/custom.h"

#include <algorithm>

#include "base/error.h"
#include "ir/control.h"
#include "ir/custom.h"
#include "ops/subgraphs.h"

namespace kiln {
namespace {

struct Trial {
  Bindings sizes;
  std::vector<Tensor> results;
};

/// All symbols alike, since the function may need some to be equal; all different; and each one huge.
std::vector<Bindings> sizes_to_try(const Values& inputs) {
  Bindings symbols;
  for (const Value input : inputs) collect_symbols(input.shape(), symbols);
  std::vector<Bindings> tries;
  const auto add = [&](const auto& value_of) {
    Bindings& sizes = tries.emplace_back();
    for (const auto& [name, range] : symbols) {
      const int64_t value = std::clamp<int64_t>(value_of(std::ssize(sizes)), range.low, range.high);
      sizes[name] = {value, value};
    }
  };
  if (symbols.empty()) return {{}};
  for (const int64_t base : {192, 1, 2, 3, 4, 7, 64, 840}) {
    add([&](int64_t /*index*/) { return base; });
    add([&](int64_t index) { return base * (index + 1); });
  }
  for (int64_t huge = 0; huge < std::ssize(symbols); ++huge)
    add([&](int64_t index) { return index == huge ? 3 << 24 : 12; });
  return tries;
}

std::vector<Trial> run_trials(const CustomOperator& definition, const Values& inputs, size_t output_count,
                              const std::map<std::string, Tensor>& attributes) {
  std::vector<Trial> trials;
  std::exception_ptr first_refusal;
  for (const Bindings& sizes : sizes_to_try(inputs)) {
    try {
      std::vector<Tensor> hollow;
      for (const Value input : inputs) {
        element_count(hollow.emplace_back(input.dtype(), evaluate(input.shape(), sizes), nullptr).shape());
      }
      trials.push_back({sizes, definition.infer({hollow, {}, output_count, attributes})});
    } catch (const Failure&) {
      if (!first_refusal) first_refusal = std::current_exception();
    }
  }
  if (trials.empty()) std::rethrow_exception(first_refusal);
  return trials;
}

}  // namespace

Values custom(Graph& graph, const std::string& name, const Values& inputs, size_t output_count, const Attributes& own) {
  Attributes stored;
  for (size_t index = 0; const auto& [key, value] : own.entries()) {
    stored.set(format("key{}", index), key);
    stored.set(format("value{}", index++), value);
  }
  const std::vector<Trial> trials = run_trials(*find_custom(name), inputs, output_count, custom_attributes(stored));
  // One trial is proof only where nothing is dynamic.
  const bool is_conclusive = trials.size() > 2 || trials.front().sizes.empty();

  std::vector<Type> types;
  Shape sets;
  for (size_t index = 0; index < output_count; ++index) {
    const Tensor& first = trials.front().results[index];
    Type& type = types.emplace_back(Type{first.dtype(), {}});
    for (const Trial& trial : trials) {
      if (trial.results[index].dtype() != first.dtype() || trial.results[index].rank() != first.rank())
        fail("the type or the rank of output {} changes with the inputs' shapes, which it must not", index);
    }
    for (int axis = 0; axis < first.rank(); ++axis) {
      Shape candidates{first.shape()[axis]};
      for (const Value input : inputs) candidates.append_range(input.shape());
      const auto found = std::ranges::find_if(candidates, [&](const Size& size) {
        return is_conclusive && std::ranges::all_of(trials, [&](const Trial& trial) {
                 return size.evaluate(trial.sizes) == trial.results[index].shape()[axis];
               });
      });
      type.shape.push_back(
          found != candidates.end()
              ? *found
              : sets.emplace_back(scoped_symbol(graph, "custom", format("{}_{}", graph.next_id(), sets.size()))));
    }
  }
  Attributes attributes = control_attributes(types, std::move(sets));
  attributes.set("name", name);
  for (const auto& [key, value] : stored.entries()) attributes.set(key, value);
  return graph.add(Op::Custom, inputs, std::move(attributes)).outputs();
}

}  // namespace kiln
