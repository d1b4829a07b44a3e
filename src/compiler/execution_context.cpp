#include "compiler/execution_context.h"

#include <utility>

#include "compiler/devices.h"

namespace kiln {
namespace {

size_t position_of(const Argument& array, std::span<const Port> ports, std::string_view role) {
  if (array.name == nullptr) fail("the array for an {} needs its name", role);
  return find_port(ports, array.name, 0, role);
}

Argument to_argument(const Port& port, const Tensor& array) {
  return {port.name.c_str(), array.data(), array.dtype(), array.device(), array.shape()};
}

}  // namespace

ExecutionContext::ExecutionContext(std::shared_ptr<const Engine> engine)
    : engine_(std::move(engine)), inputs_(engine_->inputs().size()), outputs_(engine_->outputs().size()) {}

void ExecutionContext::set_input_shape(std::string_view name, Integers shape) {
  element_count(shape);
  inputs_[find_port(engine_->inputs(), name, 0, "input")].shape = std::move(shape);
  for (Binding& output : outputs_) output.shape.reset();
}

void ExecutionContext::bind_input(const Argument& array) {
  inputs_[position_of(array, engine_->inputs(), "input")].array = array.borrow();
  for (Binding& output : outputs_) output.shape.reset();
}

void ExecutionContext::bind_output(const Argument& array) {
  outputs_[position_of(array, engine_->outputs(), "output")].array = array.borrow();
}

Runner& ExecutionContext::runner_for(const Request& request) {
  std::shared_ptr<const Variant> variant = engine_->variant_for(request);
  if (variant == seat_.variant) return *seat_.runner;
  wait();
  std::unique_ptr<Runner> runner = variant->make_runner();
  Seat former = std::exchange(seat_, {std::move(variant), std::move(runner)});
  if (former.runner && former.runner->is_captured()) captured_.push_back(std::move(former));
  return *seat_.runner;
}

std::span<const Argument> ExecutionContext::input_arguments(bool needs_arrays) {
  input_arguments_.clear();
  for (const auto& [array, shape] : inputs_) {
    const Port& port = engine_->inputs()[input_arguments_.size()];
    if (!array && needs_arrays) fail("input \"{}\" is not bound. Bind an array to it", port.name);
    if (!array && !shape && (!is_static(port.type.shape) || engine_->needs_rank(port.name)))
      fail("the shape of input \"{}\" is not set. Set it, or bind an array", port.name);
    if (!array && !shape) inputs_[input_arguments_.size()].shape = evaluate(port.type.shape);
    Argument& argument = input_arguments_.emplace_back(
        array ? to_argument(port, *array) : Argument{port.name.c_str(), nullptr, port.type.dtype, kHost});
    if (!shape) continue;
    if (array && needs_arrays) argument.check_room({port.name, {array->dtype()}}, "input", *shape);
    argument.shape = *shape;
  }
  return input_arguments_;
}

const std::optional<Integers>& ExecutionContext::output_room(std::string_view name) {
  const size_t index = find_port(engine_->outputs(), name, 0, "output");
  const Request request{input_arguments(false)};
  return runner_for(request).prepare(request).output_shapes[index];
}

const Integers& ExecutionContext::output_shape(std::string_view name) {
  const size_t index = find_port(engine_->outputs(), name, 0, "output");
  if (const std::optional<Integers>& settled = outputs_[index].shape) return *settled;
  const Request request{input_arguments(false)};
  const Bindings& sizes = runner_for(request).prepare(request).sizes;
  answer_.clear();
  for (const Size& size : seat_.variant->signature().outputs()[index].type.shape) {
    const Range range = size.range(sizes);
    answer_.push_back(range.low == range.high ? range.low : -1);
  }
  return answer_;
}

void* ExecutionContext::allocate_output(size_t index, const Integers& shape) const {
  const Port& port = seat_.variant->signature().outputs()[index];
  void* memory = allocate_output_(port, shape);
  if (memory == nullptr && element_count(shape) > 0)
    throw OutOfMemory(
        format("the allocator gave no memory for output \"{}\" of shape {}", port.name, bracketed(shape)));
  return memory;
}

/// An output whose shape depends on data goes to memory of the engine's, and is copied once its size is known.
void ExecutionContext::enqueue(void* stream) {
  Request request{input_arguments(true), {}, stream, is_cancelled_};
  Runner& runner = runner_for(request);
  const Signature& signature = seat_.variant->signature();
  Backend& backend = *engine_->backend();
  std::vector<Argument> outputs;
  std::vector<Integers> shapes;
  shapes.reserve(outputs_.size());
  std::vector<size_t> late;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Port& port = signature.outputs()[index];
    if (const std::optional<Tensor>& array = outputs_[index].array) {
      outputs.push_back(to_argument(port, *array));
    } else if (!allocate_output_) {
      fail("output \"{}\" is not bound. Bind an array to it, or set an output allocator", port.name);
    } else if (signature.depends_on_data(index)) {
      late.push_back(index);
    } else {
      const Integers& shape = shapes.emplace_back(evaluate(port.type.shape, runner.prepare(request).sizes));
      outputs.push_back({port.name.c_str(), allocate_output(index, shape), port.type.dtype, backend.device(), shape});
    }
  }
  request.outputs = outputs;
  const std::vector<Tensor> results = runner.enqueue(request);
  for (size_t index = 0; index < outputs_.size(); ++index) outputs_[index].shape = results[index].shape();
  for (const size_t index : late) {
    const Tensor& result = results[index];
    backend.copy({allocate_output(index, result.shape()), backend.device()}, {result.data(), result.device()},
                 result.byte_count());
  }
}

void ExecutionContext::wait() {
  check_survived_fork(engine_->backend()->device());
  if (seat_.runner) seat_.runner->wait();
  for (const Seat& seat : captured_) seat.runner->wait();
}

}  // namespace kiln
