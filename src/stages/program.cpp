#include "stages/program.h"

#include <algorithm>

#include "ir/control.h"
#include "runtime/schedule.h"
#include "stages/machine.h"

namespace kiln {
namespace {

Tensor borrow(const Buffer& buffer, DType dtype, Integers shape) {
  return {dtype, std::move(shape), {std::shared_ptr<void>(), buffer.data}, buffer.device};
}

int64_t described_steps(const Block::Step& step) {
  return step.stage.program ? std::ssize(step.stage.program->steps()) : step.control != nullptr ? 1 : 0;
}

std::string describe(const Block::Step& step, int device) {
  if (step.custom) return step.custom->runs_on(device) ? kCustomOnDevice : "custom, with copies";
  if (step.control->op() == Op::ReadSize) return step.reads.empty() ? "size arithmetic" : "read back";
  Integers counts;  // Of the steps that follow, for each subgraph.
  for (const Block& block : step.blocks) {
    block.for_each_step([&count = counts.emplace_back()](const Block::Step& each) { count += described_steps(each); });
  }
  return format("next {} steps", join(counts, " or "));
}

class StagedProgram final : public Program {
 public:
  StagedProgram(const Graph& graph, Backend& backend, const CompileStage& compile)
      : graph(graph),
        backend(backend),
        top(graph, false, [](const std::string&) { return false; }, compile, step_count) {
    top.for_each_step([&](const Block::Step& step) {
      if (!step.custom || step.custom->runs_on(backend.device()) || step.custom->runs_on(kHost)) return;
      fail("{}: the operator has no entry point for the CPU. Build the engine for a GPU", step.control->origin());
    });
  }

  std::unique_ptr<Executor> make_executor(Allocator working_memory) const override;

  std::vector<StepDescription> steps() const override {
    std::vector<StepDescription> steps;
    top.for_each_step([&](const Block::Step& step) {
      if (step.control != nullptr) steps.push_back({step.control, describe(step, backend.device())});
      if (step.stage.program) std::ranges::move(step.stage.program->steps(), std::back_inserter(steps));
    });
    return steps;
  }

  const Graph& graph;
  Backend& backend;
  int step_count = 0;
  const Block top;
};

/// The stages have plans of their own, for sizes that only a run can find. This holds the sizes of the inputs.
class StagedPlan final : public Plan {
 public:
  StagedPlan(const StagedProgram& program, Machine& machine, Bindings sizes)
      : program_(program), machine_(machine), sizes_(std::move(sizes)) {
    for (const Value output : program.graph.output_values()) {
      Bindings symbols;
      collect_symbols(output.shape(), symbols);
      is_open_.push_back(!std::ranges::all_of(symbols, [&](const auto& each) { return sizes_.contains(each.first); }));
    }
  }

  void enqueue(const Call& call) override {
    call_ = &call;
    inputs_.clear();
    for (const Value input : program_.graph.inputs())
      inputs_.push_back(borrow(call.inputs[inputs_.size()], input.dtype(), evaluate(input.shape(), sizes_)));
  }

  Bindings finish() override {
    const auto place = [&](int output, const Integers& shape) {
      const Value value = program_.graph.outputs()[output].value;
      if (!is_open_[output]) check_room(element_count(largest_shape(value.shape(), sizes_)), element_count(shape));
      const Buffer buffer = is_open_[output] ? call_->allocate_output(output, shape) : call_->outputs[output];
      return std::optional(borrow(buffer, value.dtype(), shape));
    };
    return machine_.run(sizes_, inputs_, place, *call_);
  }

  std::vector<double> profile() override {
    std::vector<std::vector<double>> by_stage = machine_.profile(sizes_, inputs_);
    std::vector<double> milliseconds;
    program_.top.for_each_step([&](const Block::Step& step) {
      std::vector<double>& times = by_stage[step.number];
      times.resize(described_steps(step));
      milliseconds.append_range(times);
    });
    return milliseconds;
  }

  int64_t working_bytes() const override { return machine_.working_bytes(sizes_); }

 private:
  const StagedProgram& program_;
  Machine& machine_;
  Bindings sizes_;
  std::vector<bool> is_open_;
  const Call* call_ = nullptr;
  std::vector<Tensor> inputs_;
};

class StagedExecutor final : public Executor {
 public:
  StagedExecutor(const StagedProgram& program, Allocator working_memory)
      : program_(program), machine_(program.top, program.step_count, program.backend, std::move(working_memory)) {}

  std::unique_ptr<Plan> plan(const Bindings& sizes) override {
    return std::make_unique<StagedPlan>(program_, machine_, sizes);
  }

 private:
  const StagedProgram& program_;
  Machine machine_;
};

std::unique_ptr<Executor> StagedProgram::make_executor(Allocator working_memory) const {
  return std::make_unique<StagedExecutor>(*this, std::move(working_memory));
}

}  // namespace

std::unique_ptr<Program> make_staged_program(const Graph& graph, Backend& backend, const CompileStage& compile) {
  return std::make_unique<StagedProgram>(graph, backend, compile);
}

}  // namespace kiln
