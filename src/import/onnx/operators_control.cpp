// Operators that hold subgraphs.
#include <algorithm>

#include "import/onnx/operators.h"
#include "ops/control.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

/// The forms of the values that pass through one node. Building starts again when one of them has to widen.
class Passage {
 public:
  template <typename Build>
  static Bound settle(const Build& build) {
    for (Passage passage;;) {
      try {
        return build(passage);
      } catch (const Widened&) {
        continue;
      }
    }
  }

  /// `is_first` says that nothing has been built on the forms as they are.
  Values flatten(Graph& graph, const Bound& bindings, bool is_first, const Graph* subgraph) {
    if (is_first) forms_.resize(std::max(forms_.size(), bindings.size()));
    if (bindings.size() != forms_.size())
      fail("a subgraph gives {} values where {} are needed", bindings.size(), forms_.size());
    bool has_widened = false;
    for (size_t index = 0; index < forms_.size(); ++index)
      has_widened |= forms_[index].widen(bindings[index], subgraph);
    if (has_widened && !is_first) throw Widened();
    Values tensors;
    for (size_t index = 0; index < forms_.size(); ++index) forms_[index].flatten(graph, bindings[index], tensors);
    return tensors;
  }

  /// Tensors beyond those of the forms stand for themselves.
  Bound restore(std::span<const Value> tensors) const {
    Bound bindings;
    for (const Form& form : forms_) bindings.push_back(form.restore(tensors));
    bindings.insert(bindings.end(), tensors.begin(), tensors.end());
    return bindings;
  }

 private:
  struct Widened {};
  std::vector<Form> forms_;
};

Value tensor_in(const Binding& binding, std::string_view role) {
  if (const Value* tensor = std::get_if<Value>(&binding); tensor != nullptr && *tensor) return *tensor;
  fail("{} must be a tensor", role);
}

Values tensors_in(std::span<const Binding> bindings, std::string_view role) {
  Values tensors;
  for (const Binding& binding : bindings) tensors.push_back(tensor_in(binding, role));
  return tensors;
}

Bound import_if(Call& call) {
  Graph& graph = call.graph();
  const Value condition = cast(call.scalar_input(0), DType::Bool);
  const std::optional<Shape> known = known_sizes(condition);
  call.ignore({"then_branch", "else_branch"});
  const auto inline_branch = [&](bool holds) {
    return call.import_subgraph(holds ? "then_branch" : "else_branch", graph, {});
  };
  if (known && is_static(*known)) return inline_branch(known->front() != 0);

  struct RanksDiffer {};
  bool is_in_else = false;
  try {
    return Passage::settle([&](Passage& passage) {
      Values first;
      const auto then_branch = [&](Graph& branch) {
        is_in_else = false;
        return first = passage.flatten(branch, call.import_subgraph("then_branch", branch, {}), true, &branch);
      };
      const auto else_branch = [&](Graph& branch) {
        is_in_else = true;
        Values second = passage.flatten(branch, call.import_subgraph("else_branch", branch, {}), false, &branch);
        if (known && !std::ranges::equal(first, second, {}, &Value::rank, &Value::rank)) throw RanksDiffer();
        return second;
      };
      return passage.restore(if_then_else(condition, then_branch, else_branch));
    });
  } catch (const Vacant&) {
    return inline_branch(is_in_else);
  } catch (const RanksDiffer&) {
    // Exporters write this for squeezing a dynamic axis. A tensor has one rank, so the model is held to one branch.
    const bool holds = call.guess();
    graph.require(known->front(), Requirement::Relation::Equal, holds ? 1 : 0,
                  "these shapes make the condition {}, but it must be {}, since the other branch gives another rank. "
                  "Export the model without squeezing a dynamic axis");
    return inline_branch(holds);
  }
}

struct Step {
  Value proceed;
  Bound carried;
  Values rows;
};

/// A loop that carries sequences and optionals too.
Bound carry(Graph& graph, Value trips, Value proceed, const Bound& initial,
            const std::function<Step(Graph& body, Value number, const Bound& carried)>& step) {
  return Passage::settle([&](Passage& passage) {
    const auto body = [&](Graph& subgraph, Value number, const Values& carried) {
      const Step next = step(subgraph, number, passage.restore(carried));
      return Iteration{next.proceed, passage.flatten(subgraph, next.carried, false, &subgraph), next.rows};
    };
    return passage.restore(loop(graph, trips, proceed, passage.flatten(graph, initial, true, nullptr), body));
  });
}

Bound import_loop(Call& call) {
  const Value trips = call.has_input(0) ? call.scalar_input(0) : Value();
  const Value proceed = call.has_input(1) ? call.scalar_input(1) : Value();
  const Bound initial = call.bindings_from(2);
  return carry(call.graph(), trips, proceed, initial, [&](Graph& body, Value number, Bound inputs) {
    inputs.insert(inputs.begin(), {number, scalar(body, 1, DType::Bool)});
    const Bound results = call.import_subgraph("body", body, inputs);
    if (results.size() <= initial.size()) fail("its body must give a condition and {} carried values", initial.size());
    const auto rows = results.begin() + 1 + std::ssize(initial);
    // With a count and no condition, the body's condition is to be ignored.
    return Step{proceed || !trips ? tensor_in(results[0], "the condition") : Value(),
                {results.begin() + 1, rows},
                tensors_in({rows, results.end()}, "a scan output")};
  });
}

/// The last states, then the outputs. Inputs and outputs run along their first axes.
Values scan(Call& call, Graph& graph, const Values& states, const Values& inputs) {
  const Size length = sizes_between(inputs.front(), 0, 1).front();
  for (const Value input : inputs) {
    graph.require(sizes_between(input, 0, 1).front(), Requirement::Relation::Equal, length,
                  "the scanned inputs have the lengths {} and {}");
  }
  return loop(graph, size_scalar(graph, length), {}, states, [&](Graph& body, Value number, const Values& carried) {
    Bound operands(carried.begin(), carried.end());
    for (const Value input : inputs) operands.emplace_back(gather(kiln::capture(body, input), number, 0));
    const Values results = tensors_in(call.import_subgraph("body", body, operands), "each result");
    if (results.size() < states.size()) fail("its body must give {} states", states.size());
    const auto rows = results.begin() + std::ssize(states);
    return Iteration{{}, {results.begin(), rows}, {rows, results.end()}};
  });
}

/// A list with an entry for each of `count` tensors, all 0 by default.
Integers one_each(Call& call, std::string_view name, size_t count) {
  Integers list = call.integers(name, Integers(count, 0));
  if (list.size() != count) fail("{} has {} entries for {} tensors", name, list.size(), count);
  return list;
}

Values import_scan(Call& call) {
  const bool is_batched = call.opset() < 9;
  if (is_batched && call.has_input(0)) fail("sequence_lens is not supported. Convert the model to opset 9 or later");
  const Values operands = tensors_in(call.bindings_from(is_batched ? 1 : 0), "each input");
  const int64_t scanned = call.integer("num_scan_inputs"), states = std::ssize(operands) - scanned;
  if (scanned < 1 || states < 0) fail("it cannot scan {} of {} inputs", scanned, operands.size());

  const auto scan_one = [&](Graph& graph, const Values& all) {
    Values inputs(all.begin() + states, all.end());
    const Integers axes = one_each(call, "scan_input_axes", scanned);
    const Integers backwards = one_each(call, is_batched ? "directions" : "scan_input_directions", scanned);
    for (int64_t index = 0; index < scanned; ++index) {
      inputs[index] = move_axis(inputs[index], axes[index], 0);
      if (backwards[index] != 0) inputs[index] = flip(inputs[index], 0);
    }
    return scan(call, graph, {all.begin(), all.begin() + states}, inputs);
  };
  if (is_batched) {
    const Value batch = size_scalar(call.graph(), sizes_between(operands.back(), 0, 1).front());
    return loop(call.graph(), batch, {}, {}, [&](Graph& body, Value number, const Values& /*carried*/) {
      Values one;
      for (const Value operand : operands) one.push_back(gather(kiln::capture(body, operand), number, 0));
      return Iteration{.rows = scan_one(body, one)};
    });
  }
  Values results = scan_one(call.graph(), operands);
  const std::span<Value> outputs = std::span(results).subspan(states);
  const Integers axes = one_each(call, "scan_output_axes", outputs.size());
  const Integers backwards = one_each(call, "scan_output_directions", outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index)
    outputs[index] = move_axis(backwards[index] != 0 ? flip(outputs[index], 0) : outputs[index], 0, axes[index]);
  return results;
}

Bound import_map(Call& call) {
  const Sequence first = call.sequence(0);
  const Bound operands = call.bindings_from(0);
  const auto step = [&](Graph& graph, Value number, Bound mapped) {
    Bound items;
    for (const Binding& operand : operands) {
      Binding& item = items.emplace_back(capture(graph, operand));
      if (const auto* sequence = std::get_if<Sequence>(&item)) item = sequence->at(number);
    }
    const Values results = tensors_in(call.import_subgraph("body", graph, items), "each result");
    if (results.size() != mapped.size()) fail("its body has {} results for {} outputs", results.size(), mapped.size());
    for (size_t index = 0; index < mapped.size(); ++index) std::get<Sequence>(mapped[index]).insert(results[index]);
    return Step{{}, mapped, {}};
  };
  Graph& graph = call.graph();
  Bound mapped(call.outputs().size(), Sequence());
  call.ignore({"body"});
  if (first.stack) return carry(graph, size_scalar(graph, first.count()), {}, mapped, step);
  for (size_t index = 0; index < first.items.size(); ++index)
    mapped = step(graph, size_scalar(graph, static_cast<int64_t>(index)), mapped).carried;
  return mapped;
}

constexpr Operator kOperators[] = {
    {"If", import_if},
    {"Loop", import_loop},
    {"Scan", import_scan},
    {"SequenceMap", import_map},
};

}  // namespace

Operators control_operators() { return kOperators; }

}  // namespace kiln::onnx
