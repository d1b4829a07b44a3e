#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "compiler/host_pool.h"
#include "compiler/signature.h"
#include "runtime/backend.h"

namespace kiln {

/// A caller's dense array, for one input or output.
struct Argument {
  const char* name;  ///< Null for the port at the argument's own position.
  void* data;
  DType dtype;
  int device;
  std::span<const int64_t> shape;
};

struct Request {
  std::span<const Argument> inputs;
  /// Memory for any of the outputs. The others are allocated: on the GPU if an input is there.
  std::span<const Argument> outputs;
  /// A CUstream. Null is the legacy default stream, or a private one where every array is on the host.
  void* stream = nullptr;
};

/// Serves one run at a time, with an executor and its most recently used plans. A run at known shapes evaluates no
/// size.
class Context {
 public:
  static constexpr size_t kMostPlans = 128;

  Context(const Signature& signature, Backend& backend, const Program& program);

  std::vector<Tensor> run(const Request& request);

  struct Profile {
    Bindings sizes;
    std::vector<double> milliseconds;
  };
  Profile profile(const Request& request);

 private:
  struct Prepared {
    std::vector<Integers> input_shapes;
    Bindings sizes;
    std::vector<Integers> output_shapes;  ///< The largest that they can be.
    std::unique_ptr<Plan> plan;
  };

  /// One run, and the memory that it uses.
  struct Execution {
    std::vector<Tensor> converted_inputs;
    std::vector<Tensor> outputs;
    Bindings settled_sizes;  ///< Empty unless some size depends on data.
  };

  Execution execute(const Request& request);
  Tensor allocate(DType dtype, const Integers& shape, int device, Stream stream);
  void check_memory(const Argument& argument, const Port& port, std::string_view role) const;
  Prepared& prepare();
  Buffer input_buffer(size_t index, Execution& execution);
  Tensor borrow_output(size_t index, const Prepared& prepared) const;

  const Signature& signature_;
  Backend& backend_;
  const int device_;
  HostPool host_pool_;
  std::unique_ptr<Executor> executor_;
  std::list<Prepared> plans_;  // The most recently used first.
  // The current run's arguments and buffers, by position.
  std::vector<const Argument*> inputs_;
  std::vector<const Argument*> outputs_;
  std::vector<Buffer> input_buffers_;
  std::vector<Buffer> output_buffers_;
};

}  // namespace kiln
