#include "stages/machine.h"

#include <algorithm>

#include "base/cancellation.h"
#include "eval/control.h"
#include "ir/control.h"
#include "runtime/schedule.h"

namespace kiln {
namespace {

/// For each stage. A loop whose shapes grow has a plan for each iteration.
constexpr size_t kMostPlans = 512;

Buffer buffer_of(const Tensor& x) { return {x.data(), x.device()}; }

/// Elements of `x` from an offset on, in another shape.
Tensor part_of(const Tensor& x, int64_t offset, Integers shape) {
  return {x.dtype(), std::move(shape), {x.storage(), x.data<std::byte>() + offset * byte_size(x.dtype())}, x.device()};
}

std::optional<Tensor> place_write(const Block::Step& step, size_t index, const Integers& shape,
                                  const Machine::Place& place) {
  return place && step.destinations[index] >= 0 ? place(step.destinations[index], shape) : std::nullopt;
}

}  // namespace

void check_room(int64_t room, int64_t needed) {
  if (room < needed) fail("the graph is damaged: a branch or loop gives a tensor another size than it declares");
}

/// One stacked result of a loop. Iterations write their rows straight into it.
class Machine::Rows {
 public:
  Rows(Machine& machine, const Node& loop, int index, int64_t expected)
      : machine_(machine), loop_(loop), index_(index), capacity_(expected) {}

  /// Where the current iteration's row goes.
  Tensor place(const Integers& shape) {
    if (!shape_ || count_ == capacity_) {
      if (shape_) capacity_ *= 2;
      const int64_t elements = element_count(shape_ ? *shape_ : shape_.emplace(shape));
      const Tensor before =
          std::exchange(rows_, machine_.memory_.make(loop_.output(index_).dtype(), {capacity_, elements}));
      if (count_ > 0) machine_.copy(rows_, before);
    }
    check_rows_agree(loop_, *shape_, shape);
    return part_of(rows_, count_ * rows_.shape()[1], shape);
  }

  void append(const Tensor& row) {
    machine_.copy(place(row.shape()), row);
    ++count_;
  }

  Tensor stacked() {
    if (!shape_)
      return machine_.memory_.make(loop_.output(index_).dtype(), shape_without_rows(loop_, index_, machine_.sizes_));
    shape_->insert(shape_->begin(), count_);
    return rows_.reshaped(*shape_);
  }

 private:
  Machine& machine_;
  const Node& loop_;
  int index_;
  int64_t capacity_;
  int64_t count_ = 0;
  std::optional<Integers> shape_;
  Tensor rows_;
};

Machine::Machine(const Block& top, int step_count, Backend& backend, Allocator allocate)
    : top_(top),
      backend_(backend),
      device_(backend.device()),
      allocate_(std::move(allocate)),
      own_stream_(backend.make_stream()),
      memory_(allocate_, device_),
      states_(step_count) {}

Bindings Machine::run(Bindings sizes, std::vector<Tensor> inputs, const Place& place, const Call& call) {
  sizes_ = std::move(sizes);
  stream_ = call.stream.value_or(own_stream_.get());
  const CancellationScope cancellation(call.is_cancelled);
  std::vector<std::optional<Tensor>> placed(top_.outputs.size());
  const Place place_once = [&](int output, const Integers& shape) {
    if (!placed[output]) placed[output] = place(output, shape);
    return placed[output];
  };
  try {
    const std::vector<Tensor> outputs = run_block(top_, std::move(inputs), place_once);
    for (int index = 0; index < std::ssize(outputs); ++index) {
      if (const std::optional<Tensor> home = place_once(index, outputs[index].shape())) copy(*home, outputs[index]);
    }
    wait();
  } catch (...) {
    abandon();
    throw;
  }
  memory_.trim();
  return std::move(sizes_);
}

std::vector<std::vector<double>> Machine::profile(Bindings sizes, std::vector<Tensor> inputs) {
  is_profiling_ = true;
  run(std::move(sizes), std::move(inputs), [](int, const Integers&) { return std::nullopt; }, {});
  is_profiling_ = false;
  std::vector<std::vector<double>> milliseconds;
  for (State& state : states_) milliseconds.push_back(std::exchange(state.milliseconds, {}));
  return milliseconds;
}

int64_t Machine::working_bytes(Bindings sizes) {
  sizes_ = std::move(sizes);
  const Block::Step& first = top_.steps.front();
  return first.stage.program ? prepare(first).plan->working_bytes() : 0;
}

std::vector<Tensor> Machine::run_block(const Block& block, std::vector<Tensor> slots, const Place& place) {
  slots.resize(block.slot_count);
  for (const Block::Step& step : block.steps) {
    if (!step.checks.empty()) check(step);
    if (step.stage.program) run_stage(step, slots, place);
    if (step.control != nullptr) {
      std::vector<Tensor> operands;
      for (const int slot : step.reads) operands.push_back(slots[slot]);
      std::vector<Tensor> results = run_control(step, std::move(operands), [&](int output, const Integers& shape) {
        return place_write(step, output, shape, place);
      });
      for (int index = 0; index < std::ssize(results); ++index) {
        bind_result(*step.control, index, results[index].shape(), sizes_);
        slots[step.writes[index]] = std::move(results[index]);
      }
    }
    for (const int slot : step.last_uses) slots[slot] = {};
  }
  std::vector<Tensor> outputs;
  outputs.reserve(block.outputs.size());
  for (const int slot : block.outputs) outputs.push_back(slots[slot]);
  return outputs;
}

const Integers& Machine::values_of(std::span<const std::string> symbols) {
  key_.clear();
  for (const std::string& symbol : symbols) key_.push_back(sizes_.at(symbol).low);
  return key_;
}

void Machine::check(const Block::Step& step) {
  std::optional<Integers>& checked = states_[step.number].checked;
  if (checked == values_of(step.checked_symbols)) return;
  for (const Requirement& requirement : step.checks) requirement.check(sizes_);
  checked = key_;
}

Machine::Prepared& Machine::prepare(const Block::Step& step) {
  State& state = states_[step.number];
  if (const auto found = state.plans.find(values_of(step.stage_symbols)); found != state.plans.end())
    return found->second;
  Prepared prepared;
  for (const std::string& symbol : step.stage_symbols) prepared.sizes[symbol] = sizes_.at(symbol);
  bound_counts(step.counts, prepared.sizes);
  for (const Requirement& requirement : step.stage.lowered->requirements()) requirement.check(prepared.sizes);
  for (const Value input : step.stage.lowered->inputs())
    prepared.input_counts.push_back(element_count(largest_shape(input.shape(), prepared.sizes)));
  for (const Value output : step.stage.lowered->output_values())
    prepared.output_shapes.push_back(largest_shape(output.shape(), prepared.sizes));
  if (!state.executor) state.executor = step.stage.program->make_executor(allocate_);
  // Any one will do but the least recently used, which is the next that a long loop needs.
  if (state.plans.size() == kMostPlans) state.plans.erase(std::next(state.plans.begin(), evictions_() % kMostPlans));
  prepared.plan = state.executor->plan(prepared.sizes);
  return state.plans[key_] = std::move(prepared);
}

void Machine::run_stage(const Block::Step& step, std::vector<Tensor>& slots, const Place& place) {
  const Prepared& prepared = prepare(step);
  const auto& outputs = step.stage.lowered->outputs();
  bool waits = !step.stage.program->is_asynchronous() || !step.counts.empty() || is_profiling_;
  buffers_.clear();
  for (const int slot : step.reads) {
    check_room(slots[slot].count(), prepared.input_counts[buffers_.size()]);
    buffers_.push_back(buffer_of(slots[slot]));
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Value value = outputs[index].value;
    const Integers& shape = prepared.output_shapes[index];
    const auto is_settled = [&](const Size& size) {
      return size.range(prepared.sizes).low == size.range(prepared.sizes).high;
    };
    std::optional<Tensor> home;
    if (step.counts.empty() || std::ranges::all_of(value.shape(), is_settled))
      home = place_write(step, index, shape, place);
    const Tensor& output = slots[step.writes[index]] = home ? *std::move(home) : memory_.make(value.dtype(), shape);
    waits = waits || output.device() != device_;
    buffers_.push_back(buffer_of(output));
  }

  const std::span<const Buffer> buffers = buffers_;
  const Call call{buffers.first(step.reads.size()), buffers.last(outputs.size()), stream_,
                  waits ? Call::Mode::Awaited : Call::Mode::Detached};
  State& state = states_[step.number];
  prepared.plan->enqueue(call);
  if (!waits) {
    if (!std::ranges::contains(detached_, state.executor.get())) detached_.push_back(state.executor.get());
    return;
  }
  for (const auto& [symbol, value] : prepared.plan->finish()) sizes_[symbol] = value;
  for (size_t index = 0; index < outputs.size() && !step.counts.empty(); ++index) {
    Tensor& output = slots[step.writes[index]];
    output = output.reshaped(largest_shape(outputs[index].value.shape(), sizes_));
  }
  if (!is_profiling_) return;
  const std::vector<double> times = prepared.plan->profile();
  state.milliseconds.resize(times.size());
  std::ranges::transform(times, state.milliseconds, state.milliseconds.begin(), std::plus());
}

std::vector<Tensor> Machine::run_control(const Block::Step& step, std::vector<Tensor> operands, const Place& place) {
  const Node& node = *step.control;
  switch (node.op()) {
    case Op::ReadSize: read_size(node, operands); return {};
    case Op::If: {
      const bool holds = node.attributes().sizes("condition").at(0).evaluate(sizes_) != 0;
      return run_block(step.blocks[holds ? 0 : 1], std::move(operands), place);
    }
    case Op::Loop: return run_loop(step, std::move(operands));
    default: return run_custom(step, std::move(operands));
  }
}

void Machine::read_size(const Node& node, std::span<const Tensor> operands) {
  const int64_t position = node.attributes().integer("position");
  if (operands.empty())
    return bind_read(node, evaluate(node.input(0).producer(), {}, sizes_).front(), position, sizes_);
  check_room(operands[0].count(), position + 1);
  bind_read(node, moved_to(kHost, part_of(operands[0], position, {})), 0, sizes_);
}

std::vector<Tensor> Machine::run_loop(const Block::Step& step, std::vector<Tensor> values) {
  const Node& node = *step.control;
  const auto carried = static_cast<int>(node.attributes().integer("carried"));
  const int64_t trips = node.attributes().sizes("trips").at(0).evaluate(sizes_);
  const Size proceed = proceed_of(*node.subgraphs().front());
  const bool changes_sizes = !node.attributes().sizes("sets").empty();
  for (Tensor& value : values) value = moved_to(device_, value);
  constexpr int64_t kFirstRows = 16;
  std::vector<Rows> rows;
  for (int index = carried; index < node.output_count(); ++index)
    rows.emplace_back(*this, node, index, proceed == 1 && trips < Size::kLargest ? trips : std::min(trips, kFirstRows));
  const Place place = [&](int output, const Integers& shape) {
    return output < carried ? std::nullopt : std::optional(rows[output - carried].place(shape));
  };

  for (int64_t trip = 0; trip < trips; ++trip) {
    if (is_cancelled()) throw Cancelled{format("{}: the run was cancelled", node.origin())};
    for (int index = 0; changes_sizes && index < carried; ++index)
      bind_result(node, index, values[index].shape(), sizes_);
    std::vector<Tensor> outputs = run_block(step.blocks.front(), values, place);
    for (size_t index = 0; index < rows.size(); ++index) rows[index].append(outputs[carried + index]);
    std::move(outputs.begin(), outputs.begin() + carried, values.begin());
    if (proceed.evaluate(sizes_) == 0) break;
  }
  values.resize(carried);
  for (Rows& each : rows) values.push_back(each.stacked());
  return values;
}

std::vector<Tensor> Machine::run_custom(const Block::Step& step, std::vector<Tensor> operands) {
  const int device = step.custom->runs_on(device_) ? device_ : kHost;
  std::vector<Tensor> results;
  for (Integers& shape : step.custom->infer(operands, sizes_)) {
    const DType dtype = step.control->output(static_cast<int>(results.size())).dtype();
    results.push_back(device == device_ ? memory_.make(dtype, std::move(shape)) : Tensor(dtype, std::move(shape)));
  }
  for (Tensor& operand : operands) operand = moved_to(device, operand);
  step.custom->run(device, operands, results, stream_);
  return results;
}

void Machine::copy(const Tensor& to, const Tensor& from) {
  if (to.data() == from.data() || from.count() == 0) return;
  check_room(to.count(), from.count());
  backend_.enqueue_copy(buffer_of(to), buffer_of(from), from.byte_count(), stream_);
}

Tensor Machine::moved_to(int device, const Tensor& x) {
  if (x.device() == device) return x;
  Tensor moved = device == kHost ? Tensor(x.dtype(), x.shape()) : memory_.make(x.dtype(), x.shape());
  copy(moved, x);
  if (device == kHost) wait();
  return moved;
}

void Machine::wait() {
  backend_.wait(stream_);
  while (!detached_.empty()) {
    Executor* first = detached_.front();
    detached_.erase(detached_.begin());
    first->wait();
  }
}

/// The caller may free its buffers as soon as it hears of a failure, and later faults only follow from the first.
void Machine::abandon() {
  is_profiling_ = false;
  for (size_t attempts = detached_.size() + 1; attempts > 0; --attempts) {
    try {
      return wait();
    } catch (const Failure&) {
      continue;
    }
  }
}

}  // namespace kiln
