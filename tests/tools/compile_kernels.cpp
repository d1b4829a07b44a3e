// compile_kernels MODEL PRECISION CAPABILITY [SYMBOL=VALUE...]
// Lowers an ONNX model for a GPU that need not exist, compiles every candidate's kernels and prints each step's
// candidates.
#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/parallel.h"
#include "compiler/formats.h"
#include "cuda/arrangement.h"
#include "cuda/jit.h"
#include "cuda/problems.h"
#include "passes/pipeline.h"
#include "stages/cut.h"

namespace kiln::cuda {
namespace {

Bindings sizes_for(const Graph& graph, std::span<const std::string> settings) {
  constexpr int64_t kUsualSize = 32;
  Bindings sizes;
  for (const std::string& setting : settings) {
    const int64_t value = std::stoll(setting.substr(setting.find('=') + 1));
    sizes[setting.substr(0, setting.find('='))] = {value, value};
  }
  for (const Node* node : graph.nodes()) {
    std::set<std::string> names;
    node->output().count().collect_symbols(names);
    for (const std::string& name : names)
      sizes.try_emplace(name, Range{node->op() == Op::Input ? kUsualSize : 0, kUsualSize});
  }
  return sizes;
}

/// The most bytes that temporaries take at any one time.
int64_t peak_bytes(const Schedule& schedule, const Bindings& sizes) {
  Integers alive(schedule.steps.size() + 1);
  for (const Slot& slot : schedule.slots) {
    for (int time = slot.first_step; slot.kind == Slot::Kind::Temporary && time <= slot.last_step; ++time)
      alive[time] += slot.byte_count(sizes);
  }
  return std::ranges::max(alive);
}

void compile_kernels(std::span<const std::string> arguments) {
  if (arguments.size() < 3) fail("usage: compile_kernels MODEL PRECISION CAPABILITY [SYMBOL=VALUE...]");
  const Precision precision = parse_precision(arguments[1]);
  const Architecture architecture{std::stoi(arguments[2])};
  const std::unique_ptr<Graph> graph = import_graph(arguments[0]);
  canonicalize(*graph);
  if (has_control(*graph)) fail("the graph runs in stages, and only a graph of one stage can be compiled here");
  Target target = target_for(architecture, precision);
  target.optimum = sizes_for(*graph, arguments.subspan(3));
  lower(*graph, target);

  for (const Step& step : Schedule(*graph).steps) {
    const Node* anchor = step.region.anchor();
    if (anchor == nullptr || anchor->op() != Op::NonZero) continue;
    target.optimum[anchor->attributes().text("symbol")] = {0, anchor->input(0).count().range(target.optimum).high};
  }
  const Schedule schedule = arrange(*graph, architecture, target.optimum);
  const Problems problems{schedule, architecture, precision};
  std::set<std::string> distinct;
  for (const std::vector<int>& family : problems.families()) {
    const Problem problem = problems.at(family.front(), target.optimum);
    std::vector<std::string> names;
    for (const Candidate& candidate : list_candidates(problem)) {
      names.push_back(candidate.name);
      for (const Kernel& kernel : candidate.kernels) distinct.insert(kernel.source);
    }
    std::puts(format("{} x {} -> {}: {}", family.size(), problem.region.summary(),
                     problem.region.node().output().type(), join(names))
                  .c_str());
  }
  std::puts(format("an arena of {} bytes for a peak of {}", plan_memory(schedule, target.optimum).bytes,
                   peak_bytes(schedule, target.optimum))
                .c_str());
  std::fflush(stdout);
  const std::vector sources(distinct.begin(), distinct.end());
  run_jobs(std::ssize(sources), [&](int64_t index) { compile_to_cubin(sources[index], architecture); });
  std::puts(format("compiled {} kernels", sources.size()).c_str());
}

}  // namespace
}  // namespace kiln::cuda

int main(int count, char** arguments) try {
  kiln::cuda::compile_kernels(std::vector<std::string>(arguments + 1, arguments + count));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
