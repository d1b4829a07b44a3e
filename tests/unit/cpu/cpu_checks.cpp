#include "cpu_checks.h"

#include <algorithm>

#include "../graph_comparison.h"
#include "base/error.h"
#include "cpu/onednn.h"
#include "eval/interpreter.h"
#include "passes/pipeline.h"
#include "runtime/schedule.h"

namespace kiln {

CpuEngine::CpuEngine(const Graph& graph, const CpuChoice& choice)
    : graph_(graph), backend_(make_cpu_backend(choice.isa)), lowered_(graph.clone()) {
  Target target = backend_->target(choice.precision);
  target.optimum = choice.optimum;
  lower(*lowered_, target);
  program_ = backend_->compile(*lowered_,
                               {.precision = choice.precision, .optimum = choice.optimum, .threads = choice.threads});
  executor_ = program_->make_executor([this](int64_t bytes) { return backend_->reserve(bytes); });
}

std::vector<Tensor> CpuEngine::run(std::span<const Tensor> inputs, const Bindings& sizes) {
  constexpr int64_t kMargin = 256;
  constexpr std::byte kPoison{0xff};
  std::vector<Buffer> from;
  std::vector<Buffer> to;
  std::vector<Tensor> rooms;
  for (const Tensor& input : inputs) from.push_back({input.data(), kHost});
  for (const Value output : lowered_->output_values()) {
    const int64_t bytes = element_count(largest_shape(output.shape(), sizes)) * byte_size(output.dtype()) + kMargin;
    std::fill_n(rooms.emplace_back(DType::U8, Integers{bytes}).data<std::byte>(), bytes, kPoison);
    to.push_back({rooms.back().data(), kHost});
  }
  std::string key;
  for (const auto& [name, range] : sizes) key += format("{} ", range.high);
  std::unique_ptr<Plan>& plan = plans_[key];
  if (!plan) plan = executor_->plan(sizes);
  plan->enqueue({from, to});
  Bindings settled = plan->finish();
  settled.insert(sizes.begin(), sizes.end());

  std::vector<Tensor> outputs;
  for (const Value output : lowered_->output_values()) {
    const Tensor& room = rooms[outputs.size()];
    if (std::ranges::count(room.bytes().last(kMargin), kPoison) != kMargin) fail("a step wrote past an output");
    outputs.emplace_back(output.dtype(), evaluate(output.shape(), settled), room.storage());
  }
  return outputs;
}

double CpuEngine::error(std::span<const Tensor> inputs, const Bindings& sizes) {
  Bindings known = sizes;
  const std::vector<Tensor> expected = evaluate(graph_, inputs, known);
  const std::vector<Tensor> actual = run(inputs, sizes);
  double worst = 0;
  for (size_t index = 0; index < expected.size(); ++index)
    worst = std::max(worst, relative_error(actual[index], expected[index]));
  return worst;
}

double CpuEngine::error(const Bindings& sizes) { return error(seeded_inputs(graph_, sizes), sizes); }

std::string CpuEngine::methods() const {
  std::vector<std::string> methods;
  for (const StepDescription& step : program_->steps()) methods.push_back(step.method);
  return join(methods, " ");
}

void EachIsa::SetUp() {
  if (GetParam() > cpu::onednn_isa()) GTEST_SKIP() << "this processor has no " << to_string(GetParam());
}

Bindings with_sizes(std::initializer_list<std::pair<std::string, int64_t>> sizes) {
  Bindings bindings;
  for (const auto& [name, value] : sizes) bindings[name] = {value, value};
  return bindings;
}

}  // namespace kiln
