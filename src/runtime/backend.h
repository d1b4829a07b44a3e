// What a back end offers. A Backend is a device; it compiles a lowered graph into a Program, which owns the weights and
// is shared between threads; an Executor owns the memory for one run at a time; a Plan is an executor's work prepared
// for one set of sizes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "ir/graph.h"
#include "ir/target.h"
#include "runtime/precision.h"

namespace kiln {

/// A CUstream, where null is the legacy default stream. With no value, the executor uses a stream of its own.
using Stream = std::optional<void*>;

/// Dense memory on the host or on the program's device. Its type and shape are the graph's, at the plan's sizes. An
/// output whose shape depends on data has room for the largest that it can be, and is filled densely from the start.
struct Buffer {
  void* data;
  int device;
};

/// Gives memory on a program's device, aligned as its own is, or throws OutOfMemory. Thread-safe.
using Allocator = std::function<std::shared_ptr<void>(int64_t bytes)>;

/// It leaves every object usable.
class OutOfMemory : public Failure {
 public:
  using Failure::Failure;
};

/// One run of a plan.
struct Call {
  enum class Mode {
    Awaited,   ///< `Plan::finish` follows.
    Detached,  ///< `Executor::wait` follows, perhaps after further runs. Every output is on the device.
    Captured,  ///< The stream is being captured into a graph, which may be replayed for as long as the executor lives.
  };

  std::span<const Buffer> inputs;
  /// That of an open output, whose shape has a symbol that the plan's sizes leave unbound, is not to be used.
  std::span<const Buffer> outputs;
  Stream stream;
  Mode mode = Mode::Awaited;
  /// Gives the memory for an open output. It is called once for each, before `finish` returns.
  std::function<Buffer(size_t output, const Integers& shape)> allocate_output;
  /// May be empty. A plan that can run without end asks it now and then, and fails if it says so.
  std::function<bool()> is_cancelled;
};

class Plan {
 public:
  virtual ~Plan() = default;
  /// Starts a run. In an awaited one, no buffer may be touched until `finish` returns, and `call` lasts until then.
  virtual void enqueue(const Call& call) = 0;
  /// Waits for the run, and fails if it met a bad index or an Overflow. Returns the values of the symbols that depend
  /// on data.
  virtual Bindings finish() = 0;
  /// Repeats the last run's work, whose buffers must still be alive, and gives each step's time in milliseconds.
  virtual std::vector<double> profile() = 0;
  /// The most that a new executor takes from its allocator to run this plan.
  virtual int64_t working_bytes() const = 0;
};

class Executor {
 public:
  /// Waits for detached runs.
  virtual ~Executor() = default;
  /// `sizes` meet the graph's requirements. A symbol that depends on data is bound to the range that it can take.
  /// An executor outlives its plans, which share its memory, and their runs take turns.
  virtual std::unique_ptr<Plan> plan(const Bindings& sizes) = 0;
  /// Waits for the detached runs, and fails as `Plan::finish` does if any of them, or any replay of a capture, did.
  virtual void wait() {}
};

struct StepDescription {
  const Node* node;    ///< The Fused node, or one of control flow.
  std::string method;  ///< What runs it, such as "cublaslt".
};

class Program {
 public:
  virtual ~Program() = default;
  /// A program outlives its executors. Thread-safe.
  virtual std::unique_ptr<Executor> make_executor(Allocator working_memory) const = 0;
  virtual std::vector<StepDescription> steps() const = 0;
  /// Whether a run needs nothing of the host after `Plan::enqueue`. If not, every call is awaited.
  virtual bool is_asynchronous() const { return false; }
};

/// Disposable results made for one device, such as compiled kernels and tuning choices. Thread-safe.
class Cache {
 public:
  virtual ~Cache() = default;
  /// A key is a fingerprint (base/hash.h) of everything that the value depends on.
  virtual std::optional<std::string> find(const std::string& key) = 0;
  virtual void store(const std::string& key, std::string value) = 0;
};

struct CompileSettings {
  Precision precision = Precision::FP32;
  /// The sizes to tune for. Every symbol is bound: a profile's optimum, or a guess.
  Bindings optimum;
  std::vector<Bindings> other_optima;  ///< Those of further profiles.
  int threads = 0;                     ///< Zero for every core that the process may use.
  Cache* cache = nullptr;
  Log log;
  Allocator allocate;  ///< On a GPU, for the weights and for tuning.
};

/// Peak rates per second; zero if unknown.
struct DeviceLimits {
  double bytes = 0;
  double operations = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  /// kHost, or a CUDA ordinal.
  virtual int device() const = 0;
  /// Pairs such as ("device", "NVIDIA H200") and ("NVRTC", "13.0"). The first names the device.
  virtual std::vector<std::pair<std::string, std::string>> describe() const = 0;
  /// The same for libraries that are loaded on demand: each one's version, or why it cannot be loaded. It may be slow.
  virtual std::vector<std::pair<std::string, std::string>> describe_libraries() const { return {}; }
  virtual DeviceLimits limits(Precision /*arithmetic*/, int /*threads*/) const { return {}; }
  virtual Target target(Precision precision) const = 0;
  /// `lowered` is in the form of ir/region.h. It and the back end outlive the program; the cache need not.
  virtual std::unique_ptr<Program> compile(const Graph& lowered, const CompileSettings& settings) = 0;
  /// Memory on the device for an output, from a pool, to be used on `stream`. It may outlive the back end. Thread-safe.
  virtual std::shared_ptr<void> allocate(int64_t bytes, Stream stream) = 0;
  /// The default Allocator.
  virtual std::shared_ptr<void> reserve(int64_t bytes) = 0;
  /// Whether the caller is capturing the stream into a CUDA graph.
  virtual bool is_capturing(void* /*stream*/) const { return false; }
  /// Copies within or between the host and the device, and waits.
  virtual void copy(Buffer to, Buffer from, int64_t bytes) = 0;
  /// The same in the order of a CUstream. Pageable host memory may be reused as soon as it returns.
  virtual void enqueue_copy(Buffer to, Buffer from, int64_t bytes, void* /*stream*/) { copy(to, from, bytes); }
  /// A CUstream that does not synchronise with the legacy default stream. Null on the CPU.
  virtual std::shared_ptr<void> make_stream() { return nullptr; }
  virtual void wait(void* /*stream*/) {}
  /// Waits for the work on every stream of the device. Thread-safe.
  virtual void synchronize() {}
};

/// The one symbol that libtensorkiln_cuda.so exports, named kCudaEntry. Fails, saying why, if the device cannot be
/// used.
using OpenCudaBackend = Backend* (*)(int ordinal);
inline constexpr const char* kCudaEntry = "kiln_open_cuda_backend";

}  // namespace kiln
