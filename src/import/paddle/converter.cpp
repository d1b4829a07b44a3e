// Walks the operations that the outputs need. One that fails is recorded as a blocker, and inputs of the declared types
// stand in for its results, so that the walk can go on and find the others.
#include "import/paddle/converter.h"

#include <algorithm>

#include "import/paddle/liveness.h"
#include "import/paddle/operators.h"
#include "import/symbols.h"
#include "ops/arithmetic.h"
#include "ops/control.h"
#include "ops/subgraphs.h"

namespace kiln::paddle {
namespace {

/// What the variables hold in one graph. Those that it has not assigned are as they were around it.
struct Scope {
  Graph& graph;
  const Scope* outer = nullptr;
  std::map<std::string, Value> values;

  /// Null if it has never been assigned.
  Value find(const std::string& variable) const {
    if (const auto found = values.find(variable); found != values.end()) return found->second;
    return outer == nullptr ? Value() : capture(graph, outer->find(variable));
  }

  Value at(const std::string& variable) const {
    if (const Value value = find(variable)) return value;
    fail("\"{}\" is not a dense tensor that an input, a parameter or an earlier operator gives", variable);
  }

  void assign(const Names& variables, const Values& results) {
    for (size_t index = 0; index < std::min(variables.size(), results.size()); ++index) {
      values[variables[index]] = results[index];
    }
  }
};

Values to_values(Value result) { return {result}; }
Values to_values(Values results) { return results; }

class Converter {
 public:
  Converter(const Program& program, const InputHints& hints) : program_(program), symbols_(hints) {}

  Conversion run(const Parameters& parameters, const Axes& freed) {
    for (const Port& input : program_.inputs) add_input(input, freed);
    for (const auto& [name, variable] : program_.parameters) {
      top_.graph.set_origin({name, "parameter"});
      top_.values[variable] = weights_.add_parameter(top_.graph, name, parameters.at(variable));
      parameters_.insert(variable);
    }
    Variables live = parameters_;
    for (const Port& output : program_.outputs) live.insert(output.variable);
    for (const Step& step : needed_steps(program_.operations, live)) attempt(step);
    for (const Port& output : program_.outputs) add_output(output);
    return std::move(result_);
  }

 private:
  void add_input(const Port& input, const Axes& freed) {
    const bool is_added = result_.blockers.attempt(format("input \"{}\"", input.name), [&] {
      if (std::ranges::count(program_.inputs, input.name, &Port::name) > 1) fail("it is declared twice");
      const auto [dtype, declared, has_lod] = declaration_of(program_, input.variable);
      if (!dtype || has_lod) fail("only dense tensors of real numbers, with no LoD, can be inputs");
      InputShape shape = unnamed_axes(declared);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (freed.contains({input.variable, axis})) shape[axis] = usually(input.name, axis, declared[axis]);
      }
      top_.graph.set_origin({input.name, "input"});
      top_.values[input.variable] = symbols_.add_input(top_.graph, input.name, *dtype, shape);
    });
    if (!is_added) stand_in_for(input.variable);
  }

  void add_output(const Port& output) {
    result_.blockers.attempt(format("output \"{}\"", output.name), [&] {
      const Value value = top_.at(output.variable);
      if (std::ranges::contains(top_.graph.outputs(), output.name, &Graph::Output::name)) return;
      const std::optional<DType> declared = declaration_of(program_, output.variable).dtype;
      if (!declared) fail("only dense tensors of real numbers can be outputs");
      result_.blockers.declare_output(output.name, *declared);
      top_.graph.set_origin({output.name, "output"});
      top_.graph.add_output(output.name, is_narrow_float(*declared) ? cast(value, *declared) : value);
    });
  }

  void stand_in_for(const std::string& variable) {
    const auto [dtype, declared, has_lod] = declaration_of(program_, variable);
    Shape shape;
    for (const int64_t size : declared) {
      shape.push_back(size >= 0 ? size : Size::symbol(format("unknown{}_{}", top_.graph.next_id(), shape.size())));
    }
    const Attributes attributes{{"name", variable}, {"dtype", dtype.value_or(DType::F32)}, {"shape", shape}};
    top_.values[variable] = widen(top_.graph.add(Op::Input, {}, attributes).output());
  }

  /// An operation that only lacks a hint is not refused: the engine gets one at its first run.
  bool attempt(const Step& step, const std::string& place, const std::function<void()>& action) {
    return result_.blockers.attempt(place, [&] {
      try {
        action();
      } catch (const Unhinted&) {
        throw;
      } catch (const std::exception& error) {
        const bool is_inner = !step.blocks.empty() && place.starts_with("operator");
        result_.refusals.emplace(step.operation - program_.operations.data(),
                                 is_inner ? format("{}: {}", place, error.what()) : error.what());
        throw;
      }
    });
  }

  void attempt(const Step& step) {
    bool is_supported = true;
    // A model may use an unsupported operator hundreds of times, so that is reported by type alone.
    for_each_step(step, [&](const Operation& each) {
      if (is_branch(each) || is_loop(each)) return;
      is_supported &=
          attempt(step, format("operator \"{}\"", each.type), [&] { find_operator(each.type, program_.is_legacy); });
    });
    const Origin origin{step.operation->name, step.operation->type};
    if (is_supported && attempt(step, to_string(origin), [&] { convert(step, top_); })) return;
    for (const std::string& variable : step.needed) stand_in_for(variable);
  }

  static void for_each_step(const Step& step, const std::function<void(const Operation&)>& visit) {
    visit(*step.operation);
    for (const std::vector<Step>& block : step.blocks) {
      for (const Step& inner : block) for_each_step(inner, visit);
    }
  }

  void convert(const Step& step, Scope& scope) {
    const Operation& operation = *step.operation;
    if (std::ranges::any_of(step.needed, [&](const std::string& each) { return parameters_.contains(each); })) {
      fail("it changes a parameter, but an engine keeps no state between runs");
    }
    if (is_loop(operation)) convert_block(step.blocks[0], scope);
    scope.graph.set_origin({operation.name, operation.type});
    if (is_loop(operation)) return scope.assign(step.needed, convert_loop(step, scope));
    if (is_branch(operation)) return scope.assign(step.needed, convert_branches(step, scope));
    scope.assign(operation.results, convert_call(step, scope));
  }

  void convert_block(const std::vector<Step>& steps, Scope& scope) {
    for (const Step& step : steps) {
      try {
        convert(step, scope);
      } catch (const Failure& failure) {
        fail("{}: {}", Origin{step.operation->name, step.operation->type}, failure.what());
      }
    }
  }

  Values convert_call(const Step& step, Scope& scope) {
    const Operation& operation = *step.operation;
    std::vector<Values> operands;
    for (const Slot& slot : operation.operands) {
      Values& values = operands.emplace_back();
      for (const std::string& variable : slot.variables) values.push_back(scope.at(variable));
    }
    const Operator& converter = find_operator(operation.type, program_.is_legacy);
    Call call(scope.graph, weights_, operation, converter.signature, std::move(operands), program_.is_legacy);
    Values results = std::visit([&](auto function) { return to_values(function(call)); }, converter.convert);
    call.check_all_read();
    for (const std::string& variable : step.needed) {
      const size_t index = std::ranges::find(operation.results, variable) - operation.results.begin();
      if (index >= results.size() || !results[index]) fail("result {} is not supported", index);
      // Before version 2.5, Paddle had vectors of one element in place of scalars.
      if (program_.is_legacy && results[index].rank() == 0 && declaration_of(program_, variable).shape == Integers{1}) {
        results[index] = with_rank(results[index], 1);
      }
    }
    return results;
  }

  /// What a variable holds where paths meet. One that only some paths assign has on the others no value, or a scalar
  /// that Paddle made up, and gets the type that it declares.
  Value on_joining(const std::string& variable, const Scope& scope) const {
    const auto [dtype, shape, has_lod] = declaration_of(program_, variable);
    if (!dtype) return scope.at(variable);
    Value value = scope.find(variable);
    if (value && (value.count() != 1 || value.rank() == std::ssize(shape))) return value;
    value = value ? reshape(value, {}) : scalar(scope.graph, 0, DType::F32);
    Shape sizes;
    for (const int64_t size : shape) sizes.emplace_back(size < 0 ? 1 : size);
    return expand(kiln::convert(value, *dtype), sizes);
  }

  Values on_joining(const Names& variables, const Scope& scope) const {
    Values values;
    for (const std::string& variable : variables) values.push_back(on_joining(variable, scope));
    return values;
  }

  static Value condition_of(const Step& step, const Scope& scope) {
    return scope.at(step.operation->operands[0].variables[0]);
  }

  Values convert_branches(const Step& step, const Scope& scope) {
    const auto branch = [&](size_t side) {
      return [&, side](Graph& graph) {
        Scope inner{graph, &scope};
        convert_block(step.blocks[side], inner);
        return on_joining(step.needed, inner);
      };
    };
    return if_then_else(condition_of(step, scope), branch(0), branch(1));
  }

  /// Gives what the variables hold after one iteration.
  Iteration iterate(const Step& step, const Scope& scope, Graph& body, const Values& carried) {
    Scope inner{body, &scope};
    inner.assign(step.needed, carried);
    convert_block(step.blocks[1], inner);
    return {condition_of(step, inner), on_joining(step.needed, inner)};
  }

  /// An array that is still empty learns the type of its items from a trial iteration.
  void type_empty_arrays(const Step& step, const Scope& scope, Values& initial) {
    const auto is_empty = [](Value value) { return value.shape() == Shape{0}; };
    if (std::ranges::none_of(initial, is_empty)) return;
    const std::shared_ptr<Graph> owner = open_subgraph(scope.graph, 't');
    Graph& trial = *owner;
    Values first;
    for (const Value value : initial) first.push_back(capture(trial, value));
    const Values next = iterate(step, scope, trial, first).carried;
    for (size_t index = 0; index < initial.size(); ++index) {
      if (!is_empty(initial[index]) || next[index].rank() == 0) continue;
      Shape shape = next[index].shape();
      shape[0] = 0;
      if (std::ranges::any_of(shape, [&](const Size& size) { return is_local(trial, size); })) {
        fail("the items of \"{}\" may differ in shape", step.needed[index]);
      }
      initial[index] = expand(scalar(scope.graph, 0, next[index].dtype()), shape);
    }
  }

  Values convert_loop(const Step& step, const Scope& scope) {
    Values initial = on_joining(step.needed, scope);
    type_empty_arrays(step, scope, initial);
    return loop(scope.graph, {}, condition_of(step, scope), initial,
                [&](Graph& body, Value, const Values& carried) { return iterate(step, scope, body, carried); });
  }

  const Program& program_;
  Conversion result_{std::make_unique<Graph>()};
  Scope top_{*result_.graph};
  Variables parameters_;
  Symbols symbols_;
  Weights weights_;
};

}  // namespace

Conversion convert_program(const Program& program, const Parameters& parameters, const InputHints& hints,
                           const Axes& freed) {
  return Converter(program, hints).run(parameters, freed);
}

}  // namespace kiln::paddle
