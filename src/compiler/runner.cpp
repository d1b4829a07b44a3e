#include "compiler/runner.h"

#include <algorithm>
#include <utility>

#include "compiler/conversion.h"
#include "compiler/devices.h"
#include "eval/interpreter.h"
#include "runtime/schedule.h"

namespace kiln {
namespace {

bool is_on_gpu(const Argument& argument) { return argument.device != kHost; }

bool overlap(const Argument& a, const Argument& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data);
  const auto second = reinterpret_cast<uintptr_t>(b.data);
  return a.device == b.device && std::max(first, second) < std::min(first + a.byte_count(), second + b.byte_count());
}

}  // namespace

Runner::Runner(const Signature& signature, Backend& backend, const Program& program, Allocator working_memory,
               std::function<void()> make_room)
    : signature_(signature),
      backend_(backend),
      program_(program),
      device_(backend.device()),
      working_memory_(std::move(working_memory)),
      make_room_(std::move(make_room)),
      host_pool_(signature.inputs().size() + signature.outputs().size()),
      executor_(program.make_executor(working_memory_)) {}

Runner::Profile Runner::profile(const Request& request) {
  const Execution execution = execute(request, true);
  const Prepared& prepared = plans_.front();
  return {execution.settled_sizes.empty() ? prepared.sizes : execution.settled_sizes, prepared.plan->profile()};
}

/// An executor keeps the largest memory of each kind that any shape has needed, so a new one may fit where it does not.
Runner::Execution Runner::execute(const Request& request, bool waits) try {
  return attempt(request, waits);
} catch (const OutOfMemory&) {
  if (is_captured_) throw;
  wait();
  plans_.clear();
  executor_ = program_.make_executor(working_memory_);
  make_room_();
  return attempt(request, waits);
}

Runner::Execution Runner::attempt(const Request& request, bool waits) {
  const bool from_gpu = std::ranges::any_of(request.inputs, is_on_gpu);
  const bool uses_stream = from_gpu || request.stream != nullptr || std::ranges::any_of(request.outputs, is_on_gpu);
  const Stream stream = uses_stream ? Stream(request.stream) : std::nullopt;
  const int home = from_gpu ? device_ : kHost;
  arrange(request.outputs, signature_.outputs(), "output", outputs_);
  const Call::Mode mode = choose_mode(request, waits, home);
  const Prepared& prepared = prepare(request);

  Execution execution;
  input_buffers_.clear();
  for (size_t index = 0; index < inputs_.size(); ++index) input_buffers_.push_back(input_buffer(index, execution));
  execution.outputs.resize(outputs_.size());
  const auto provide = [&](size_t index, const Integers& shape) {
    const Tensor& output = execution.outputs[index] =
        outputs_[index] != nullptr ? borrow_output(index, shape)
                                   : allocate(signature_.outputs()[index].type.dtype, shape, home, stream);
    return Buffer{output.data(), output.device()};
  };
  output_buffers_.clear();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const std::optional<Integers>& shape = prepared.output_shapes[index];
    output_buffers_.push_back(shape ? provide(index, *shape) : Buffer{nullptr, home});
  }

  is_captured_ = is_captured_ || mode == Call::Mode::Captured;
  const Call call{input_buffers_, output_buffers_, stream, mode, std::cref(provide), request.is_cancelled};
  prepared.plan->enqueue(call);
  if (mode == Call::Mode::Awaited) settle(prepared, prepared.plan->finish(), execution);
  return execution;
}

Call::Mode Runner::choose_mode(const Request& request, bool waits, int home) const {
  const bool is_capturing = backend_.is_capturing(request.stream);
  if (waits && !is_capturing) return Call::Mode::Awaited;
  const auto ends_on_host = [&](const Argument* output) {
    return (output != nullptr ? output->device : home) == kHost;
  };
  const char* obstacle = waits ? "this call waits for its results. Enqueue it on an execution context"
                         : !program_.is_asynchronous() || signature_.awaits_sizes()
                             ? "the host must read what the model computes while it runs"
                         : std::ranges::any_of(outputs_, ends_on_host) ? "an output is on the host. Move it to the GPU"
                                                                       : nullptr;
  if (!is_capturing) return obstacle != nullptr ? Call::Mode::Awaited : Call::Mode::Detached;
  if (obstacle != nullptr) fail("the stream is being captured into a CUDA graph, but {}", obstacle);
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (outputs_[index] == nullptr)
      fail("output \"{}\" needs an array for the CUDA graph to write into", signature_.outputs()[index].name);
  }
  return Call::Mode::Captured;
}

void Runner::settle(const Prepared& prepared, const Bindings& found, Execution& execution) const {
  if (found.empty()) return;
  execution.settled_sizes = signature_.settle(prepared.sizes, found);
  for (size_t index = 0; index < outputs_.size(); ++index) {
    Tensor& output = execution.outputs[index];
    if (prepared.output_shapes[index])
      output = output.reshaped(evaluate(signature_.outputs()[index].type.shape, execution.settled_sizes));
  }
}

Tensor Runner::allocate(DType dtype, const Integers& shape, int device, Stream stream) {
  const int64_t bytes = element_count(shape) * byte_size(dtype);
  return {dtype, shape, device == kHost ? host_pool_.allocate(bytes) : backend_.allocate(bytes, stream), device};
}

void Runner::check_memory(const Argument& argument, const Port& port, std::string_view role) const {
  if (is_on_gpu(argument) && argument.device != device_) {
    fail("{} \"{}\" is on {}, but the engine is on {}. Move it, or build the engine for that device", role, port.name,
         device_name(argument.device), device_name(device_));
  }
  const auto address = reinterpret_cast<uintptr_t>(argument.data);
  if (argument.byte_count() > 0 && (address == 0 || address % byte_size(argument.dtype) != 0)) {
    fail("the address of {} \"{}\" is null, or not aligned for {}", role, port.name, argument.dtype);
  }
}

Buffer Runner::input_buffer(size_t index, Execution& execution) {
  const Port& port = signature_.inputs()[index];
  const Argument& argument = *inputs_[index];
  check_memory(argument, port, "input");
  const bool is_odd = argument.dtype == DType::Bool && !is_on_gpu(argument) && has_odd_booleans(argument.borrow());
  if (argument.dtype == port.type.dtype && !is_odd) return {argument.data, argument.device};
  if (is_on_gpu(argument) || !converts_implicitly(argument.dtype, port.type.dtype)) {
    fail("input \"{}\" holds {}, but the model takes {}. Convert it first", port.name, argument.dtype, port.type.dtype);
  }
  const Tensor given = argument.borrow();
  const Tensor& copy = execution.converted_inputs.emplace_back(allocate(port.type.dtype, given.shape(), kHost, {}));
  if (!convert_exactly(given, copy)) {
    fail("input \"{}\" holds a value that does not fit the model's {}", port.name, port.type.dtype);
  }
  return {copy.data(), kHost};
}

std::vector<Integers> Runner::input_shapes() const {
  std::vector<Integers> shapes;
  for (const Argument* input : inputs_) shapes.emplace_back(input->shape.begin(), input->shape.end());
  return shapes;
}

Bindings Runner::read_sizes(void* stream) const {
  Bindings sizes = signature_.bind_shapes(input_shapes());
  std::vector<Tensor> values;
  for (const size_t index : signature_.reader()->inputs()) {
    const Port& port = signature_.inputs()[index];
    Argument input = *inputs_[index];
    input.name = port.name.c_str();
    values.push_back(converted(input.read(backend_, stream), port.type.dtype));
  }
  signature_.reader()->read(values, sizes);
  return sizes;
}

const Runner::Prepared& Runner::prepare(const Request& request) {
  arrange(request.inputs, signature_.inputs(), "input", inputs_);
  key_.clear();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Port& port = signature_.inputs()[index];
    if (inputs_[index] == nullptr) fail("input \"{}\" is missing. The model takes it as {}", port.name, port.type);
    key_.push_back(std::ssize(inputs_[index]->shape));
    key_.append_range(inputs_[index]->shape);
  }
  const Bindings read = signature_.reader() != nullptr ? read_sizes(request.stream) : Bindings();
  for (const auto& [symbol, value] : read) key_.push_back(value.low);
  if (const auto found = std::ranges::find(plans_, key_, &Prepared::key); found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
    return *found;
  }
  const std::vector<Integers> shapes = input_shapes();
  signature_.check_allowed(shapes);
  Prepared prepared{key_, signature_.bind(shapes, read)};
  for (size_t index = 0; index < signature_.outputs().size(); ++index) {
    std::optional<Integers>& shape = prepared.output_shapes.emplace_back();
    if (!signature_.is_open(index)) shape = largest_shape(signature_.outputs()[index].type.shape, prepared.sizes);
  }
  if (plans_.size() == kMostPlans) plans_.pop_back();
  prepared.plan = executor_->plan(prepared.sizes);
  return plans_.emplace_front(std::move(prepared));
}

Tensor Runner::borrow_output(size_t index, const Integers& shape) const {
  const Port& port = signature_.outputs()[index];
  const Argument& argument = *outputs_[index];
  check_memory(argument, port, "output");
  argument.check_room(port, "output", shape);
  Argument used = argument;
  used.shape = shape;
  const auto clashes = [&](const Argument* other) {
    return other != nullptr && other != &argument && overlap(used, *other);
  };
  if (std::ranges::any_of(inputs_, clashes) || std::ranges::any_of(outputs_, clashes)) {
    fail("the array for output \"{}\" overlaps an input or another output. Give it memory of its own", port.name);
  }
  return used.borrow();
}

}  // namespace kiln
