#include "compiler/verification.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "compiler/conversion.h"
#include "compiler/precision_plan.h"
#include "compiler/trial.h"
#include "eval/interpreter.h"
#include "ir/region.h"

namespace kiln {
namespace {

double usual_tolerance(const EngineFile& file) {
  const std::string searched = PrecisionPlan::of(file).tolerance;
  double tolerance = 0;
  std::from_chars(searched.data(), searched.data() + searched.size(), tolerance);
  if (tolerance > 0) return tolerance;
  if (is_quantized(file.precision)) return 0.15;
  return file.precision == Precision::FP32 ? 1e-4 : file.precision == Precision::BF16 ? 0.05 : 0.01;
}

/// Whether a step is built around the node.
bool leads_step(const Node& node) { return is_anchor(node) || node.op() == Op::Reduce; }

/// The values that steps begin with, and the outputs, in order. They are in memory anyway, so that giving them out
/// leaves each step with the work that it has.
Values landmarks(const Graph& graph) {
  Values values;
  for (const Node* node : graph.nodes()) {
    for (const Value x : node->outputs()) {
      const bool begins_step = std::ranges::any_of(x.users(), [](const Node* user) { return leads_step(*user); });
      if (!x.is_constant() && x.op() != Op::Input && x.dtype() != DType::F8 && (begins_step || x.is_output()))
        values.push_back(x);
    }
  }
  return values;
}

/// The node that leads the step which makes `x`, or else the one that makes it.
const Node& author_of(Value x, const Values& known) {
  std::vector<const Node*> pending{&x.producer()};
  for (size_t next = 0; next < pending.size(); ++next) {
    if (leads_step(*pending[next])) return *pending[next];
    for (const Value input : pending[next]->inputs()) {
      if (!input.is_constant() &&
          std::ranges::count(known, input) + std::ranges::count(pending, &input.producer()) == 0)
        pending.push_back(&input.producer());
    }
  }
  return x.producer();
}

std::vector<Tensor> interpret(const Graph& graph, const Sample& sample) {
  std::vector<Tensor> inputs;
  std::vector<Integers> shapes;
  for (const Value input : graph.inputs()) {
    const Tensor& given = sample.at(graph.input_name(inputs.size()));
    shapes.push_back(given.shape());
    if (given.dtype() == input.dtype() && given.dtype() != DType::Bool) {
      inputs.push_back(given);
    } else {
      convert_exactly(given, inputs.emplace_back(input.dtype(), given.shape()));
    }
  }
  Bindings sizes = Signature(graph).bind(shapes);
  return evaluate(graph, inputs, sizes);
}

std::string find_divergence(const EngineFile& file, const Facilities& facilities, const Sample& sample,
                            double tolerance) {
  const std::unique_ptr<Graph> graph = file.graph();
  const Values values = landmarks(*graph);
  const size_t first = graph->outputs().size();
  std::ranges::for_each(values, add_probe);
  const std::vector<Tensor> wanted = interpret(*graph, sample);
  const std::vector<Tensor> given = Trial(with_graph(file, *graph), facilities).run(sample);
  double before = 0;
  for (size_t index = 0; index < values.size(); ++index) {
    const double error = error_between(given[first + index], wanted[first + index]);
    if (error > tolerance) {
      const Origin &author = author_of(values[index], values).origin(), &last = values[index].producer().origin();
      return format("the first to diverge is {}{}, with an error of {:.2g}. Before it, the largest is {:.2g}", author,
                    last.name == author.name ? "" : format(", as far as {}", last), error, before);
    }
    before = std::max(before, error);
  }
  return "no node diverges when the values between steps are given out too. Please report this";
}

}  // namespace

Verdict verify(const Variant& variant, std::span<const Argument> inputs, double tolerance) {
  if (!(tolerance >= 0)) fail("tolerance is {}. Use a positive number", tolerance);
  if (tolerance == 0) tolerance = usual_tolerance(variant.file());
  const Signature& signature = variant.signature();
  std::vector<const Argument*> arranged;
  arrange(inputs, signature.inputs(), "input", arranged);
  if (std::ranges::any_of(inputs, [](const Argument& input) { return input.device != kHost; }))
    fail("the reference runs on the host. Give the inputs there");
  const std::vector<Tensor> given = variant.run({inputs});
  Sample sample;
  for (size_t index = 0; index < arranged.size(); ++index)
    sample[signature.inputs()[index].name] = arranged[index]->borrow();

  const std::vector<Tensor> wanted = interpret(*variant.file().graph(), sample);
  Verdict verdict{true, ""};
  for (size_t index = 0; index < given.size(); ++index) {
    const double error = error_between(given[index], wanted[index]);
    verdict.passed = verdict.passed && error <= tolerance;
    verdict.report += format("output \"{}\": error {:.2g}\n", signature.outputs()[index].name, error);
  }
  if (verdict.passed) return {true, verdict.report + format("passed, at a tolerance of {}", tolerance)};
  verdict.report += format("failed, at a tolerance of {}: ", tolerance);
  try {
    verdict.report += find_divergence(variant.file(), variant.facilities(), sample, tolerance);
  } catch (const Overflow&) {
    verdict.report +=
        find_divergence(at_precision(variant.file(), Precision::TF32), variant.facilities(), sample, tolerance);
  }
  return verdict;
}

}  // namespace kiln
