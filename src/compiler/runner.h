#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "compiler/host_pool.h"
#include "compiler/request.h"
#include "runtime/backend.h"

namespace kiln {

/// Serves one request at a time, with an executor and its most recently used plans. A run at known shapes evaluates no
/// size.
class Runner {
 public:
  static constexpr size_t kMostPlans = 128;

  /// What follows from the inputs' shapes, and from the values of those that are shapes.
  struct Prepared {
    Integers key;
    Bindings sizes;
    /// The largest that they can be. An open output has none.
    std::vector<std::optional<Integers>> output_shapes;
    std::unique_ptr<Plan> plan;
  };

  struct Profile {
    Bindings sizes;
    std::vector<double> milliseconds;
  };

  /// `make_room` is asked to free what it can when memory runs out, before the one further try.
  Runner(
      const Signature& signature, Backend& backend, const Program& program, Allocator working_memory,
      std::function<void()> make_room = [] {});

  /// Waits for the outputs, which are by position. Those that the request has memory for only borrow it.
  std::vector<Tensor> run(const Request& request) { return execute(request, true).outputs; }
  /// The same, but waits only if an output is on the host or the host must see a size that depends on data.
  std::vector<Tensor> enqueue(const Request& request) { return execute(request, false).outputs; }
  /// Waits for what was enqueued, and reports its failures.
  void wait() { executor_->wait(); }
  Profile profile(const Request& request);
  /// Reads no elements but those that are shapes. Valid until the next call.
  const Prepared& prepare(const Request& request);
  /// Whether a CUDA graph of the caller's refers to this runner's memory.
  bool is_captured() const { return is_captured_; }

 private:
  /// One run, and the memory that it uses.
  struct Execution {
    std::vector<Tensor> converted_inputs;
    std::vector<Tensor> outputs;
    Bindings settled_sizes;  ///< Empty unless some size depends on data.
  };

  Execution execute(const Request& request, bool waits);
  Execution attempt(const Request& request, bool waits);
  Call::Mode choose_mode(const Request& request, bool waits, int home) const;
  void settle(const Prepared& prepared, const Bindings& found, Execution& execution) const;
  Tensor allocate(DType dtype, const Integers& shape, int device, Stream stream);
  void check_memory(const Argument& argument, const Port& port, std::string_view role) const;
  Buffer input_buffer(size_t index, Execution& execution);
  std::vector<Integers> input_shapes() const;
  Bindings read_sizes(void* stream) const;
  Tensor borrow_output(size_t index, const Integers& shape) const;

  const Signature& signature_;
  Backend& backend_;
  const Program& program_;
  const int device_;
  Allocator working_memory_;
  std::function<void()> make_room_;
  HostPool host_pool_;
  bool is_captured_ = false;
  std::unique_ptr<Executor> executor_;
  std::list<Prepared> plans_;  // The most recently used first.
  // The current run's key, and its arguments and buffers by position.
  Integers key_;
  std::vector<const Argument*> inputs_;
  std::vector<const Argument*> outputs_;
  std::vector<Buffer> input_buffers_;
  std::vector<Buffer> output_buffers_;
};

}  // namespace kiln
