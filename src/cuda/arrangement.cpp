// Independent steps run side by side without a fork in the CUDA graph, which would cost more than such steps take: they
// are put next to each other, and the later ones skip the wait of their dependent launch.
#include "cuda/arrangement.h"

#include <algorithm>
#include <list>

#include "cuda/generate/depthwise.h"
#include "cuda/hopper/moments.h"

namespace kiln::cuda {
namespace {

constexpr size_t kWidestWave = 4;
constexpr int kLookAhead = 48;  // Steps.

/// Whether the step leaves room on the device for another.
bool is_small(const Step& step, const Architecture& architecture, const Bindings& optimum) {
  const auto each = [&](const Size& size) { return size.range(optimum).high / architecture.multiprocessors; };
  return each(step.region.node().output().count()) <= 16384 && each(step.region.operations()) <= 8'000'000;
}

/// Each step in its turn leads a wave, and draws forward small steps whose operands are ready.
std::vector<Step> in_waves(const Schedule& schedule, const Architecture& architecture, const Bindings& optimum) {
  std::vector<bool> ready;
  for (const Slot& slot : schedule.slots)
    ready.push_back(slot.kind == Slot::Kind::Input || slot.kind == Slot::Kind::Constant);
  std::list<Step> waiting(schedule.steps.begin(), schedule.steps.end());
  std::vector<Step> steps;
  for (int wave = 0; !waiting.empty(); ++wave) {
    const size_t first = steps.size();
    const int reach =
        architecture.capability >= 90 && is_small(waiting.front(), architecture, optimum) ? kLookAhead : 1;
    auto step = waiting.begin();
    for (int seen = 0; seen < reach && step != waiting.end() && steps.size() - first < kWidestWave; ++seen) {
      const bool joins = seen == 0 || (std::ranges::all_of(step->reads, [&](int slot) { return ready[slot]; }) &&
                                       is_small(*step, architecture, optimum));
      if (joins) steps.emplace_back(std::move(*step)).wave = wave;
      step = joins ? waiting.erase(step) : std::next(step);
    }
    for (const Step& member : std::span(steps).subspan(first)) {
      for (const int slot : member.writes) ready[slot] = true;
    }
  }
  return steps;
}

/// A sequel's other operands are ready before the wave of the step that it follows.
void name_sequels(Schedule& schedule) {
  std::vector<int> writers(schedule.slots.size(), -1);
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    for (const int slot : step.writes) writers[slot] = index;
    const int last =
        step.reads.empty() ? -1 : writers[std::ranges::max(step.reads, {}, [&](int slot) { return writers[slot]; })];
    if (last < 0) continue;
    Step& host = schedule.steps[last];
    const auto is_ready = [&](int slot) {
      return writers[slot] < 0 || writers[slot] == last || schedule.steps[writers[slot]].wave < host.wave;
    };
    if (host.sequel || !std::ranges::all_of(step.reads, is_ready)) continue;
    if (!projects_depthwise(host.region, step.region) && !sums_moments(host.region, step.region)) continue;
    host.sequel = index;
    host.reads.append_range(step.reads);
    host.writes.append_range(step.writes);
  }
}

/// Whatever a wave touches is alive throughout it.
void measure_lives(Schedule& schedule) {
  for (auto step = schedule.steps.rbegin(); step != schedule.steps.rend(); ++step) {
    for (const int slot : step->writes) schedule.slots[slot].first_step = step->wave;
  }
  for (const Step& step : schedule.steps) {
    for (const std::vector<int>* slots : {&step.reads, &step.writes}) {
      for (const int slot : *slots) schedule.slots[slot].last_step = step.wave;
    }
  }
}

}  // namespace

Schedule arrange(const Graph& lowered, const Architecture& architecture, const Bindings& optimum) {
  Schedule schedule(lowered);
  schedule.steps = in_waves(schedule, architecture, optimum);
  name_sequels(schedule);
  measure_lives(schedule);
  return schedule;
}

}  // namespace kiln::cuda
