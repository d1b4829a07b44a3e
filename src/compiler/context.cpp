#include "compiler/context.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "compiler/conversion.h"
#include "compiler/devices.h"
#include "runtime/schedule.h"

namespace kiln {
namespace {

int64_t byte_count(const Argument& argument) { return element_count(argument.shape) * byte_size(argument.dtype); }

bool is_on_gpu(const Argument& argument) { return argument.device != kHost; }

Tensor borrow(const Argument& argument) {
  return {argument.dtype,
          {argument.shape.begin(), argument.shape.end()},
          {std::shared_ptr<void>(), argument.data},
          argument.device};
}

bool overlap(const Argument& a, const Argument& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data);
  const auto second = reinterpret_cast<uintptr_t>(b.data);
  return a.device == b.device && std::max(first, second) < std::min(first + byte_count(a), second + byte_count(b));
}

/// Puts each argument at its port's position.
void arrange(std::span<const Argument> arguments, std::span<const Port> ports, std::string_view role,
             std::vector<const Argument*>& arranged) {
  arranged.assign(ports.size(), nullptr);
  for (size_t given = 0; given < arguments.size(); ++given) {
    const Argument& argument = arguments[given];
    const size_t position = argument.name == nullptr ? given : find_port(ports, argument.name, given, role);
    if (position >= ports.size()) fail("{} {}s were given, but the model has {}", arguments.size(), role, ports.size());
    if (std::exchange(arranged[position], &argument) != nullptr)
      fail("{} \"{}\" is given twice", role, ports[position].name);
  }
}

}  // namespace

Context::Context(const Signature& signature, Backend& backend, const Program& program)
    : signature_(signature),
      backend_(backend),
      device_(backend.device()),
      host_pool_(signature.inputs().size() + signature.outputs().size()),
      executor_(program.make_executor()) {}

std::vector<Tensor> Context::run(const Request& request) { return execute(request).outputs; }

Context::Profile Context::profile(const Request& request) {
  const Execution execution = execute(request);
  const Prepared& prepared = plans_.front();
  return {execution.settled_sizes.empty() ? prepared.sizes : execution.settled_sizes, prepared.plan->profile()};
}

Context::Execution Context::execute(const Request& request) {
  arrange(request.inputs, signature_.inputs(), "input", inputs_);
  arrange(request.outputs, signature_.outputs(), "output", outputs_);
  Execution execution;
  input_buffers_.clear();
  for (size_t index = 0; index < inputs_.size(); ++index) input_buffers_.push_back(input_buffer(index, execution));
  const Prepared& prepared = prepare();

  const bool from_gpu = std::ranges::any_of(request.inputs, is_on_gpu);
  const bool uses_stream = from_gpu || request.stream != nullptr || std::ranges::any_of(request.outputs, is_on_gpu);
  const Stream stream = uses_stream ? Stream(request.stream) : std::nullopt;
  output_buffers_.clear();
  execution.outputs.reserve(outputs_.size());
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const DType dtype = signature_.outputs()[index].type.dtype;
    const Tensor& output =
        execution.outputs.emplace_back(outputs_[index] != nullptr ? borrow_output(index, prepared)
                                                                  : allocate(dtype, prepared.output_shapes[index],
                                                                             from_gpu ? device_ : kHost, stream));
    output_buffers_.push_back({output.data(), output.device()});
  }

  prepared.plan->enqueue(input_buffers_, output_buffers_, stream);
  const Bindings found = prepared.plan->finish();
  if (found.empty()) return execution;
  execution.settled_sizes = signature_.settle(prepared.sizes, found);
  for (size_t index = 0; index < outputs_.size(); ++index) {
    Tensor& output = execution.outputs[index];
    output = output.reshaped(evaluate(signature_.outputs()[index].type.shape, execution.settled_sizes));
  }
  return execution;
}

Tensor Context::allocate(DType dtype, const Integers& shape, int device, Stream stream) {
  const int64_t bytes = element_count(shape) * byte_size(dtype);
  return {dtype, shape, device == kHost ? host_pool_.allocate(bytes) : backend_.allocate(bytes, stream), device};
}

void Context::check_memory(const Argument& argument, const Port& port, std::string_view role) const {
  if (is_on_gpu(argument) && argument.device != device_) {
    fail("{} \"{}\" is on {}, but the engine is on {}. Move it, or build the engine for that device", role, port.name,
         device_name(argument.device), device_name(device_));
  }
  const auto address = reinterpret_cast<uintptr_t>(argument.data);
  if (byte_count(argument) > 0 && (address == 0 || address % byte_size(argument.dtype) != 0)) {
    fail("the address of {} \"{}\" is null, or not aligned for {}", role, port.name, argument.dtype);
  }
}

Buffer Context::input_buffer(size_t index, Execution& execution) {
  const Port& port = signature_.inputs()[index];
  if (inputs_[index] == nullptr) fail("input \"{}\" is missing. The model takes it as {}", port.name, port.type);
  const Argument& argument = *inputs_[index];
  check_memory(argument, port, "input");
  if (argument.dtype == port.type.dtype) return {argument.data, argument.device};
  if (is_on_gpu(argument) || !converts_implicitly(argument.dtype, port.type.dtype)) {
    fail("input \"{}\" holds {}, but the model takes {}. Convert it first", port.name, argument.dtype, port.type.dtype);
  }
  const Tensor given = borrow(argument);
  const Tensor& converted =
      execution.converted_inputs.emplace_back(allocate(port.type.dtype, given.shape(), kHost, {}));
  if (!convert_exactly(given, converted)) {
    fail("input \"{}\" holds a value that does not fit the model's {}", port.name, port.type.dtype);
  }
  return {converted.data(), kHost};
}

Context::Prepared& Context::prepare() {
  const auto same_shape = [](const Integers& known, const Argument* given) {
    return std::ranges::equal(known, given->shape);
  };
  const auto found = std::ranges::find_if(
      plans_, [&](const Prepared& each) { return std::ranges::equal(each.input_shapes, inputs_, same_shape); });
  if (found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
    return *found;
  }
  Prepared prepared;
  for (const Argument* input : inputs_) prepared.input_shapes.emplace_back(input->shape.begin(), input->shape.end());
  prepared.sizes = signature_.bind(prepared.input_shapes);
  for (const Port& port : signature_.outputs())
    prepared.output_shapes.push_back(largest_shape(port.type.shape, prepared.sizes));
  if (plans_.size() == kMostPlans) plans_.pop_back();
  prepared.plan = executor_->plan(prepared.sizes);
  return plans_.emplace_front(std::move(prepared));
}

Tensor Context::borrow_output(size_t index, const Prepared& prepared) const {
  const Port& port = signature_.outputs()[index];
  const Argument& argument = *outputs_[index];
  const Integers& shape = prepared.output_shapes[index];
  check_memory(argument, port, "output");
  if (argument.dtype != port.type.dtype || !std::ranges::equal(argument.shape, shape)) {
    fail("the array for output \"{}\" is {}{}, but these inputs need {}{}", port.name, argument.dtype,
         bracketed(argument.shape), port.type.dtype, bracketed(shape));
  }
  const auto clashes = [&](const Argument* other) {
    return other != nullptr && other != &argument && overlap(argument, *other);
  };
  if (std::ranges::any_of(inputs_, clashes) || std::ranges::any_of(outputs_, clashes)) {
    fail("the array for output \"{}\" overlaps an input or another output. Give it memory of its own", port.name);
  }
  return borrow(argument);
}

}  // namespace kiln
