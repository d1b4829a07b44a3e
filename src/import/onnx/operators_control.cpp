// Operators that hold subgraphs.
#include "import/onnx/operators.h"
#include "import/onnx/passage.h"
#include "ops/control.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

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
  const Value condition = cast(call.scalar_input(0), DType::Bool);
  call.ignore({"then_branch", "else_branch"});
  const auto branch = [&](Graph& graph, bool holds) {
    return call.import_subgraph(holds ? "then_branch" : "else_branch", graph, {});
  };
  const std::optional<bool> decided = call.decide(condition);
  return decided ? branch(call.graph(), *decided) : branch_on(condition, branch);
}

Bound import_loop(Call& call) {
  const Value trips = call.has_input(0) ? call.scalar_input(0) : Value();
  const Value proceed = call.has_input(1) ? call.scalar_input(1) : Value();
  const Bound initial = call.bindings_from(2);
  return carry(call.graph(), trips, proceed, initial, [&](Graph& body, Value number, Bound inputs) {
    // Some exporters declare these two as lists of one.
    inputs.insert(inputs.begin(), {with_rank(number, call.declared_rank("body", 0)),
                                   with_rank(scalar(body, 1, DType::Bool), call.declared_rank("body", 1))});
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

constexpr Operator kControlOperators[] = {
    {"If", import_if},
    {"Loop", import_loop},
    {"Scan", import_scan},
    {"SequenceMap", import_map},
};

}  // namespace

Operators control_operators() { return kControlOperators; }

}  // namespace kiln::onnx
