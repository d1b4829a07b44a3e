// Walks the operations that the outputs need. One that fails is recorded as a blocker, and its results are null, so
// that the walk can go on without blaming those that read them.
#include "import/paddle/importer.h"

#include <algorithm>
#include <filesystem>

#include "import/blockers.h"
#include "import/paddle/operators.h"
#include "import/paddle/tensors.h"
#include "import/symbols.h"
#include "ops/arithmetic.h"

namespace kiln::paddle {
namespace {

namespace fs = std::filesystem;

/// The programs that a path may stand for. Of two with one prefix, Paddle takes the JSON.
std::set<fs::path> programs_at(const fs::path& path) {
  std::set<fs::path> programs;
  std::error_code ignored;
  const auto add_prefix = [&](const std::string& prefix) {
    for (const char* extension : {".json", ".pdmodel"}) {
      if (!fs::is_regular_file(prefix + extension, ignored)) continue;
      programs.insert(prefix + extension);
      return;
    }
  };
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    // A folder may hold other JSON files too.
    fs::path file = entry.path();
    if (file.extension() == ".pdmodel" || file.extension() == ".pdiparams" || file.filename() == "inference.json" ||
        file.filename() == "model.json") {
      add_prefix(file.replace_extension());
    }
  }
  if (!programs.empty()) return programs;
  if (path.extension() == ".json" || path.extension() == ".pdmodel") return {path};
  if (path.extension() == ".pdiparams") add_prefix(fs::path(path).replace_extension());
  if (!fs::is_regular_file(path, ignored)) add_prefix(path);
  return programs;
}

const Operator& find_operator(const std::string& type, bool is_legacy) {
  static const auto by_name = [] {
    std::map<std::string_view, const Operator*> table;
    for (const Operators family :
         {elementwise_operators(), image_operators(), indexing_operators(), reduction_operators(), shape_operators()}) {
      for (const Operator& each : family) {
        for (const std::string_view name : words_of(each.names)) table[name] = &each;
      }
    }
    return table;
  }();
  if (is_legacy && by_name.contains("legacy:" + type)) return *by_name.at("legacy:" + type);
  if (!by_name.contains(type)) fail("the operator is not supported");
  return *by_name.at(type);
}

std::string place_of(const Operation& operation) { return format("operator \"{}\"", operation.type); }

Values to_values(Value result) { return {result}; }
Values to_values(Values results) { return results; }

class Importer {
 public:
  Importer(Program program, const InputHints& hints) : program_(std::move(program)), symbols_(hints) {}

  std::unique_ptr<Graph> run(const std::string& parameters_path) {
    for (const Port& input : program_.inputs) add_input(input);
    add_parameters(parameters_path);
    for (const Step& step : needed_steps()) import_step(step);
    for (const Port& output : program_.outputs) add_output(output);
    blockers_.finish(*graph_);
    return std::move(graph_);
  }

 private:
  struct Step {
    const Operation& operation;
    size_t result_count;  ///< Up to the last that is read.
  };

  /// Those that the outputs need, and those with effects: on a parameter, or from inside a block.
  std::vector<Step> needed_steps() const {
    std::set<std::string> live = parameters_;
    for (const Port& output : program_.outputs) live.insert(output.variable);
    const auto note_operands = [&](const Operation& operation) {
      for (const Slot& slot : operation.operands) live.insert(slot.variables.begin(), slot.variables.end());
    };
    std::vector<Step> steps;
    for (auto operation = program_.operations.rbegin(); operation != program_.operations.rend(); ++operation) {
      size_t count = 0;
      for (size_t index = 0; index < operation->results.size(); ++index) {
        if (live.erase(operation->results[index]) > 0) count = index + 1;
      }
      if (count == 0 && operation->nested.empty()) continue;
      steps.push_back({*operation, count});
      note_operands(*operation);
      std::ranges::for_each(operation->nested, note_operands);
    }
    return {steps.rbegin(), steps.rend()};
  }

  Declaration declaration_of(const std::string& variable) const {
    const auto found = program_.declarations.find(variable);
    return found == program_.declarations.end() ? Declaration() : found->second;
  }

  Value value_of(const std::string& variable) const {
    const auto found = variables_.find(variable);
    if (found == variables_.end())
      fail("\"{}\" is not an input, a parameter or the result of an earlier operator", variable);
    return found->second;
  }

  void add_input(const Port& input) {
    Value& value = variables_[input.variable];
    blockers_.attempt(format("input \"{}\"", input.name), [&] {
      if (std::ranges::count(program_.inputs, input.name, &Port::name) > 1) fail("it is declared twice");
      const auto [dtype, shape, has_lod] = declaration_of(input.variable);
      if (!dtype || has_lod) fail("only dense tensors of real numbers, with no LoD, can be inputs");
      graph_->set_origin({input.name, "input"});
      value = symbols_.add_input(*graph_, input.name, *dtype, unnamed_axes(shape));
    });
  }

  void add_parameters(const std::string& path) {
    for (const auto& [name, variable] : program_.parameters) {
      parameters_.insert(variable);
      variables_[variable] = {};
    }
    blockers_.attempt("its weights", [&] {
      const std::map<std::string, Tensor> tensors = read_parameters(path, program_);
      for (const auto& [name, variable] : program_.parameters) {
        graph_->set_origin({name, "parameter"});
        variables_[variable] = weights_.add_parameter(*graph_, name, tensors.at(variable));
      }
    });
  }

  void add_output(const Port& output) {
    blockers_.attempt(format("output \"{}\"", output.name), [&] {
      blockers_.declare_output(output.name, declaration_of(output.variable).dtype.value_or(DType::F32));
      const Value value = value_of(output.variable);
      if (!value || std::ranges::count(graph_->outputs(), output.name, &Graph::Output::name) > 0) return;
      const DType declared = declaration_of(output.variable).dtype.value_or(value.dtype());
      graph_->set_origin({output.name, "output"});
      graph_->add_output(output.name, is_narrow_float(declared) ? cast(value, declared) : value);
    });
  }

  void import_step(const Step& step) {
    const Operation& operation = step.operation;
    Values results;
    // A model may use an unsupported operator hundreds of times, so that is reported by type alone.
    if (is_supported(operation)) {
      graph_->set_origin({operation.name, operation.type});
      blockers_.attempt(to_string(graph_->origin()), [&] { results = convert(step); });
    }
    for (const Operation& inner : operation.nested) is_supported(inner);
    results.resize(operation.results.size());
    for (size_t index = 0; index < results.size(); ++index) variables_[operation.results[index]] = results[index];
  }

  bool is_supported(const Operation& operation) {
    return blockers_.attempt(place_of(operation), [&] { find_operator(operation.type, program_.is_legacy); });
  }

  /// Gives nothing if an operand is blocked.
  Values convert(const Step& step) {
    const Operation& operation = step.operation;
    std::vector<Values> operands;
    for (const Slot& slot : operation.operands) {
      Values& values = operands.emplace_back();
      for (const std::string& variable : slot.variables) {
        if (!values.emplace_back(value_of(variable))) return {};
      }
    }
    const Operator& converter = find_operator(operation.type, program_.is_legacy);
    Call call(*graph_, weights_, operation, converter.signature, std::move(operands), program_.is_legacy);
    Values results = std::visit([&](auto function) { return to_values(function(call)); }, converter.convert);
    call.check_all_read();
    if (results.size() < step.result_count) fail("result {} is not supported", step.result_count - 1);
    for (size_t index = 0; index < step.result_count; ++index) {
      const std::string& variable = operation.results[index];
      if (parameters_.contains(variable)) fail("it changes a parameter, but an engine keeps no state between runs");
      // Before version 2.5, Paddle had vectors of one element in place of scalars.
      if (program_.is_legacy && results[index].rank() == 0 && declaration_of(variable).shape == Integers{1}) {
        results[index] = with_rank(results[index], 1);
      }
    }
    return results;
  }

  Program program_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  std::map<std::string, Value> variables_;
  std::set<std::string> parameters_;
  Symbols symbols_;
  Weights weights_;
  Blockers blockers_;
};

}  // namespace
}  // namespace kiln::paddle

namespace kiln {

bool is_paddle_model(const std::string& path) {
  return path.ends_with(".pdiparams") || !paddle::programs_at(path).empty();
}

std::unique_ptr<Graph> import_paddle(const std::string& path, const InputHints& hints) {
  std::vector<std::string> programs;
  for (const std::filesystem::path& program : paddle::programs_at(path)) programs.push_back(program);
  if (programs.empty()) fail("{}: there is no .json or .pdmodel file of that name. Put it beside the weights", path);
  if (programs.size() > 1) fail("{} holds several models. Name one of them: {}", path, join(programs));
  const std::string& program = programs.front();
  const MappedFile file(program);
  try {
    refuse_lfs_pointer(file, "it");
    const auto parse = program.ends_with(".json") ? paddle::parse_pir : paddle::parse_legacy;
    return paddle::Importer(parse(file.contents()), hints)
        .run(std::filesystem::path(program).replace_extension(".pdiparams"));
  } catch (const Failure& failure) {
    fail("{}: {}", program, failure.what());
  }
}

}  // namespace kiln
