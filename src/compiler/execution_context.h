#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "compiler/engine.h"

namespace kiln {

/// A runner of the caller's own, and the shapes and arrays that its next run will use. For one thread at a time.
class ExecutionContext {
 public:
  /// Gives memory on the engine's device for an output of this shape, or null.
  using OutputAllocator = std::function<void*(const Port& output, const Integers& shape)>;

  explicit ExecutionContext(std::shared_ptr<const Engine> engine);

  const Engine& engine() const { return *engine_; }

  void set_input_shape(std::string_view name, Integers shape);
  /// An input has the shape of its array unless one was set.
  void bind_input(const Argument& array);
  void bind_output(const Argument& array);
  /// It serves the outputs that are not bound.
  void set_output_allocator(OutputAllocator allocate) { allocate_output_ = std::move(allocate); }

  /// At the inputs' shapes. A size that depends on data is the last run's, or -1 if something has been bound since.
  const Integers& output_shape(std::string_view name);
  /// The shape that a bound output needs room for. An open output has none.
  const std::optional<Integers>& output_room(std::string_view name);

  /// Runs on what is bound.
  void enqueue(void* stream);
  /// Runs on a request, leaving the bindings alone.
  std::vector<Tensor> submit(Request request) {
    if (!request.is_cancelled) request.is_cancelled = is_cancelled_;
    return runner_for(request).enqueue(request);
  }
  void set_cancellation(std::function<bool()> is_cancelled) { is_cancelled_ = std::move(is_cancelled); }
  /// Waits for both kinds of run, and reports their failures.
  void wait();

 private:
  struct Binding {
    std::optional<Tensor> array;  ///< It borrows.
    std::optional<Integers> shape;
  };
  struct Seat {
    std::shared_ptr<const Variant> variant;
    std::unique_ptr<Runner> runner;
  };

  Runner& runner_for(const Request& request);
  /// Valid until the next call.
  std::span<const Argument> input_arguments(bool needs_arrays);
  void* allocate_output(size_t index, const Integers& shape) const;

  std::shared_ptr<const Engine> engine_;
  Seat seat_;
  std::vector<Seat> captured_;  // Former seats that the caller's CUDA graphs refer to.
  std::vector<Binding> inputs_;
  std::vector<Binding> outputs_;  // Their shapes are the last run's.
  OutputAllocator allocate_output_;
  std::vector<Argument> input_arguments_;
  Integers answer_;
  std::function<bool()> is_cancelled_;
};

}  // namespace kiln
