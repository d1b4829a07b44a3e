#include "compiler/staging.h"

#include <algorithm>

#include "compiler/size_guess.h"
#include "ir/control.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "runtime/counts.h"
#include "stages/program.h"

namespace kiln {

Bindings guess_optimum(const Graph& stage, const Bindings& given) {
  Bindings all;
  collect_symbols(stage, all);
  for (const auto& [symbol, limit] : counts_of(stage)) all.erase(symbol);
  Bindings unknown = all;
  std::erase_if(unknown, [&](const auto& symbol) { return given.contains(symbol.first); });
  // Many unknown sizes are likely to multiply.
  const int64_t typical = unknown.size() <= 1 ? 128 : unknown.size() == 2 ? 32 : 4;
  Bindings sizes;
  for (const Bindings* open : {&unknown, &all}) {
    for (const int64_t start : {typical, int64_t{1}, int64_t{0}}) {
      for (const auto& [symbol, range] : all) {
        const int64_t value = std::clamp(start, range.low, range.high);
        sizes[symbol] = unknown.contains(symbol) ? Range{value, value} : given.at(symbol);
      }
      repair_sizes(*open, stage.requirements(), sizes);
      if (std::ranges::all_of(stage.requirements(), [&](const Requirement& each) { return each.holds(sizes); }))
        return sizes;
    }
  }
  return sizes;
}

std::unique_ptr<Program> compile_staged(const Graph& graph, Backend& backend, const Target& target,
                                        const CompileSettings& settings) {
  bool is_first = true;
  return make_staged_program(graph, backend, [&](std::unique_ptr<Graph> stage) {
    CompileSettings own = settings;
    own.optimum = guess_optimum(*stage, settings.optimum);
    for (Bindings& other : own.other_optima) other = guess_optimum(*stage, other);
    if (!std::exchange(is_first, false) && settings.log) {
      // The first stage has said whatever there is to warn of.
      own.log = [log = settings.log](Severity severity, const std::string& message) {
        if (severity != Severity::Warning) log(severity, message);
      };
    }
    Target tuned = target;
    if (!target.optimum.empty()) tuned.optimum = own.optimum;
    lower(*stage, tuned);
    bound_counts(counts_of(*stage), own.optimum);
    for (Bindings& other : own.other_optima) bound_counts(counts_of(*stage), other);
    std::unique_ptr<Program> program = backend.compile(*stage, own);
    return FlatProgram{std::move(stage), std::move(program)};
  });
}

std::string stages_text(const Program& program) {
  std::string text;
  const Graph* last = nullptr;
  for (const StepDescription& step : program.steps()) {
    if (is_control(step.node)) {
      text += format("# {}: {}\n\n", step.node->op(), step.method);
    } else if (std::exchange(last, &step.node->graph()) != &step.node->graph()) {
      text += to_text(*last, {.bodies = false}) + "\n";
    }
  }
  return text;
}

}  // namespace kiln
