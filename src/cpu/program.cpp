#include "cpu/program.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <utility>

#include "base/parallel.h"
#include "cpu/in_place.h"
#include "cpu/steps.h"
#include "cpu/threads.h"
#include "eval/interpreter.h"
#include "runtime/overflow.h"
#include "runtime/schedule.h"

namespace kiln::cpu {
namespace {

class CpuProgram final : public Program {
 public:
  CpuProgram(const Graph& lowered, Settings settings)
      : lowered_(lowered), schedule_(lowered), context_{std::move(settings)}, recipes_(schedule_.steps.size()) {
    run_jobs(std::ssize(recipes_), [&](int64_t step) {
      const ThreadScope scope(1);
      recipes_[step].fast = make_fast_recipe(schedule_.steps[step].region, context_);
    });
    for (int step = 0; step < std::ssize(recipes_); ++step) {
      write_in_place(schedule_, step, recipes_[step].fast.residual);
      if (calls_onednn(step)) helpers_ = Helpers::OpenMp;
    }
  }

  std::unique_ptr<Executor> make_executor(Allocator working_memory) const override;

  std::vector<StepDescription> steps() const override {
    std::vector<StepDescription> steps;
    for (const Step& step : schedule_.steps) steps.push_back({&step.region.node(), recipes_[steps.size()].fast.method});
    return steps;
  }

  const Graph& lowered() const { return lowered_; }
  const Schedule& schedule() const { return schedule_; }
  bool calls_onednn(size_t step) const { return recipes_[step].fast.calls_onednn; }
  int threads() const { return context_.settings.threads; }
  Helpers helpers() const { return helpers_; }

  const Recipe& recipe(size_t step, const Bindings& sizes) const {
    Recipes& recipes = recipes_[step];
    const auto holds = [&](const Size& condition) { return condition.evaluate(sizes) > 0; };
    if (std::ranges::all_of(recipes.fast.conditions, holds)) return recipes.fast;
    std::call_once(recipes.once,
                   [&] { recipes.general = make_general_recipe(schedule_.steps[step].region, context_); });
    return recipes.general;
  }

 private:
  struct Recipes {
    Recipe fast;
    Recipe general;
    std::once_flag once;
  };

  const Graph& lowered_;
  Schedule schedule_;
  mutable Context context_;
  mutable std::deque<Recipes> recipes_;
  Helpers helpers_ = Helpers::Own;
};

struct Memory {
  Workspace arena;
  Workspace temporaries;
  Workspace tasks;
};

/// A step at one set of sizes.
class BoundStep {
 public:
  BoundStep(const Step& step, const Recipe& recipe, Bindings& sizes)
      : step_(&step), recipe_(&recipe), places_(recipe.places.size()), offsets_(recipe.places.size()) {
    for (size_t index = 0; index < places_.size(); ++index) {
      const Place& place = recipe.places[index];
      offsets_[index] = temporary_bytes_;
      temporary_bytes_ += round_up(place.bytes.evaluate(sizes), 64);
      places_[index] = place.kind == Place::Kind::Source
                           ? sources_.emplace_back(evaluate(*place.source, {}, sizes).front()).data()
                           : place.elements.data();
    }
    for (const Stage& stage : recipe.stages) {
      if (stage.results.evaluate(sizes) > 0) tasks_.push_back(stage.bind(sizes));
    }
  }

  void run(std::span<void* const> slots, Memory& memory, Bindings& found) {
    std::byte* temporaries = memory.temporaries.reserve(temporary_bytes_);
    for (size_t index = 0; index < places_.size(); ++index) {
      const Place& place = recipe_->places[index];
      if (place.kind == Place::Kind::Input) places_[index] = slots[step_->reads[place.position]];
      if (place.kind == Place::Kind::Output) places_[index] = slots[step_->writes[place.position]];
      if (place.kind == Place::Kind::Temporary) places_[index] = temporaries + offsets_[index];
    }
    std::atomic<bool> overflowed = false;
    for (const Task& task : tasks_) task({places_.data(), memory.tasks, found, overflowed});
    if (overflowed) fail_overflow(step_->region.node());
  }

 private:
  const Step* step_;
  const Recipe* recipe_;
  std::vector<void*> places_;
  Integers offsets_;
  int64_t temporary_bytes_ = 0;
  std::vector<Tensor> sources_;
  std::vector<Task> tasks_;
};

/// An empty array may have no address, and memcpy needs one even to copy nothing.
void* address_of(const Buffer& buffer) {
  static std::max_align_t nothing;
  return buffer.data != nullptr ? buffer.data : &nothing;
}

/// Steps are bound as a run first reaches them, and again after a size that depends on data has changed.
class CpuPlan final : public Plan {
 public:
  CpuPlan(const CpuProgram& program, Memory& memory, const Bindings& sizes)
      : program_(program),
        memory_(memory),
        given_(sizes),
        sizes_(sizes),
        layout_(plan_memory(program.schedule(), sizes)),
        slots_(program.schedule().slots.size()) {}

  void enqueue(const Call& call) override {
    for (size_t index = 0; index < call.inputs.size(); ++index) slots_[index] = address_of(call.inputs[index]);
    for (size_t index = 0; index < call.outputs.size(); ++index)
      slots_[program_.schedule().outputs[index]] = address_of(call.outputs[index]);
  }

  /// The calling thread is one of the workers, so the work is done here.
  Bindings finish() override {
    return run([] {});
  }

  /// Each step's least time over a few runs, since another process may take the core in any one.
  std::vector<double> profile() override {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times(program_.schedule().steps.size(), std::numeric_limits<double>::infinity());
    const auto deadline = Clock::now() + std::chrono::seconds(1);
    for (int round = 0; round < 7 && Clock::now() < deadline; ++round) {
      auto start = Clock::now();
      auto time = times.begin();
      run([&] {
        const auto end = Clock::now();
        *time = std::min(*time, std::chrono::duration<double, std::milli>(end - std::exchange(start, end)).count());
        ++time;
      });
    }
    return times;
  }

  int64_t working_bytes() const override {
    Bindings largest = given_;
    for (auto& [name, range] : largest) range.low = range.high;
    int64_t most = 0;
    for (size_t step = 0; step < program_.schedule().steps.size(); ++step) {
      int64_t bytes = 0;
      for (const Place& place : program_.recipe(step, largest).places)
        bytes += round_up(place.bytes.range(given_).high, 64);
      most = std::max(most, bytes);
    }
    return layout_.bytes + most;
  }

 private:
  Bindings run(const std::function<void()>& after_each_step) {
    const ThreadScope scope(program_.threads(), program_.helpers());
    const Schedule& schedule = program_.schedule();
    std::byte* arena = memory_.arena.reserve(layout_.bytes);
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (schedule.slots[slot].kind == Slot::Kind::Temporary) slots_[slot] = arena + layout_.offsets[slot];
    }
    Bindings found;
    size_t next = 0;
    const auto run_next = [&] {
      if (next == steps_.size()) steps_.emplace_back(schedule.steps[next], program_.recipe(next, sizes_), sizes_);
      const size_t known = found.size();
      steps_[next].run(slots_, memory_, found);
      if (found.size() != known) learn(found, next);
      after_each_step();
      ++next;
    };
    const auto next_suits_crew = [&] { return next < schedule.steps.size() && !program_.calls_onednn(next); };
    while (next < schedule.steps.size()) {
      if (program_.helpers() == Helpers::OpenMp && next_suits_crew()) {
        with_openmp_crew([&] {
          while (next_suits_crew()) run_next();
        });
      } else {
        run_next();
      }
    }
    return found;
  }

  void learn(const Bindings& found, size_t step) {
    Bindings sizes = found;
    sizes.insert(given_.begin(), given_.end());
    for (const Requirement& requirement : program_.lowered().requirements()) requirement.check(sizes);
    const auto is_unchanged = [&](const auto& entry) {
      const Range before = sizes_[entry.first];
      return before.low == entry.second.low && before.high == entry.second.high;
    };
    if (std::ranges::all_of(found, is_unchanged)) return;
    sizes_ = std::move(sizes);
    steps_.erase(steps_.begin() + step + 1, steps_.end());
  }

  const CpuProgram& program_;
  Memory& memory_;
  Bindings given_;
  Bindings sizes_;  ///< Those for which `steps_` are bound.
  MemoryPlan layout_;
  std::vector<void*> slots_;
  std::vector<BoundStep> steps_;
};

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const CpuProgram& program, const Allocator& allocate)
      : program_(program), memory_{Workspace(allocate), Workspace(allocate), Workspace()} {}
  std::unique_ptr<Plan> plan(const Bindings& sizes) override {
    return std::make_unique<CpuPlan>(program_, memory_, sizes);
  }

 private:
  const CpuProgram& program_;
  Memory memory_;
};

std::unique_ptr<Executor> CpuProgram::make_executor(Allocator working_memory) const {
  return std::make_unique<CpuExecutor>(*this, working_memory);
}

}  // namespace

std::unique_ptr<Program> make_program(const Graph& lowered, Settings settings) {
  return std::make_unique<CpuProgram>(lowered, std::move(settings));
}

}  // namespace kiln::cpu
