#pragma once

#include "cuda/method.h"

namespace kiln::cuda {

/// A method, bound to one set of sizes.
struct Work {
  const Method* method;
  Invocation invocation;
};

/// Sorts the work by step, and leaves out the steps that others run as their sequels.
void put_in_order(std::vector<Work>& work, const Schedule& schedule);

/// What recordings of one program have in common.
struct Setting {
  const Device& device;
  const Schedule& schedule;
  std::vector<std::string> device_symbols;
  std::shared_ptr<const Function> copy = nullptr;
};

/// Memory that grows on demand. Growing replaces it; whoever shares the old memory keeps that.
class GrowingMemory {
 public:
  explicit GrowingMemory(Allocator allocate) : allocate_(std::move(allocate)) {}
  const std::shared_ptr<void>& reserve(int64_t bytes);
  const std::shared_ptr<void>& memory() const { return memory_; }

 private:
  Allocator allocate_;
  std::shared_ptr<void> memory_;
  int64_t bytes_ = 0;
};

/// What kernels tell the host. Each word is the number of a step, counted from 1, or zero.
struct Status {
  int32_t bad_index;
  int32_t overflow;
};

/// What one run at a time works in.
struct Scratch {
  Scratch(const Setting& setting, const Allocator& allocate);

  std::shared_ptr<CUstream_st> stream = make_stream();
  /// Temporaries, and after them the workspace.
  GrowingMemory arena;
  /// For each slot: device memory that stands in for a caller's buffer.
  std::vector<GrowingMemory> staging;
  /// In pinned memory, so that reading it takes no copy.
  std::shared_ptr<Status> status;
  std::shared_ptr<void> device_sizes;
  std::shared_ptr<void> signals;
};

/// Waits for every stream of the current context. CUDA refuses that while any stream is being captured, and spoils the
/// capture, so this takes turns with the making of recordings.
void synchronize_context();

/// A launch that takes a caller's buffer.
struct Patchable {
  CUgraphNode node;
  CUDA_KERNEL_NODE_PARAMS launch;
  std::vector<uint64_t> arguments;
  std::vector<std::vector<std::byte>> extra;
  std::vector<std::pair<int, int>> fields_and_slots;
  bool is_behind;  ///< Whether the graph still lacks these arguments.
};

/// The bytes of `Scratch::arena` that the work takes.
int64_t arena_bytes(const MemoryPlan& plan, std::span<const Work> work);

/// Puts the work on a stream kernel by kernel. Returns the memory that it uses.
std::vector<std::shared_ptr<void>> launch_directly(const Setting& setting, Scratch& scratch, const Bindings& sizes,
                                                   std::span<const Work> work, std::span<void* const> addresses,
                                                   CUstream stream);

/// Work captured as one CUDA graph.
class Recording {
 public:
  /// `addresses` has the caller's buffer for each input and output slot.
  Recording(const Setting& setting, Scratch& scratch, const Bindings& sizes, std::span<const Work> work,
            std::span<void* const> addresses);

  /// Whether the arena has moved since.
  bool is_stale() const { return arena_.expired(); }
  /// Patches the kernels whose buffers are no longer where `addresses` says.
  void point_at(std::span<void* const> addresses);
  void launch(CUstream stream) const { KILN_CUDA(cuGraphLaunch, executable_.get(), stream); }
  /// The median time of several launches in a row, in milliseconds.
  double time(CUstream stream, int launches) const;

 private:
  std::weak_ptr<void> arena_;
  std::vector<std::shared_ptr<void>> staging_;
  std::vector<Patchable> patchable_;
  std::vector<Invocation> invocations_;  ///< They own the kernels that a library compiled.
  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace kiln::cuda
