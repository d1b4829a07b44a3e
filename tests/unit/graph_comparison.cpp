#include "graph_comparison.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"
#include "eval/interpreter.h"

namespace kiln {

std::vector<Tensor> seeded_inputs(const Graph& graph, const Bindings& sizes) {
  std::mt19937 random(1);
  std::vector<Tensor> inputs;
  for (const Value input : graph.inputs()) {
    std::vector<double> values(input.count().evaluate(sizes));
    for (double& value : values) value = is_float(input.dtype()) ? random() / 0x1p31 - 1 : random() % 2;
    inputs.push_back(Tensor::from_reals(input.dtype(), evaluate(input.shape(), sizes), values));
  }
  return inputs;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) fail("an output changed its type");
  double error = 0;
  double norm = 1e-2 * static_cast<double>(expected.count()) + 1e-30;
  for (int64_t index = 0; index < expected.count(); ++index) {
    const double got = actual.real(index), wanted = expected.real(index);
    if (std::isnan(wanted) ? std::isnan(got) : std::isinf(wanted) && got == wanted) continue;
    error += std::pow(got - wanted, 2);
    norm += wanted * wanted;
  }
  return std::isnan(error) ? INFINITY : std::sqrt(error / norm);
}

double change_in_results(const Graph& before, const Graph& after, Bindings& sizes) {
  const std::vector<Tensor> inputs = seeded_inputs(before, sizes);
  Bindings uncounted = sizes;
  const std::vector<Tensor> expected = evaluate(before, inputs, sizes);
  for (const Requirement& requirement : after.requirements()) requirement.check(sizes);
  const std::vector<Tensor> actual = evaluate(after, inputs, uncounted);
  double worst = 0;
  for (size_t index = 0; index < expected.size(); ++index) {
    worst = std::max(worst, relative_error(actual[index], expected[index]));
  }
  return worst;
}

}  // namespace kiln
