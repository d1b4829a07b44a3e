#pragma once

#include "cuda/method.h"

namespace kiln::cuda {

/// A method, bound to one set of sizes.
struct Work {
  const Method* method;
  Invocation invocation;
};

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
  explicit GrowingMemory(std::shared_ptr<void> (*allocate)(int64_t) = allocate_device) : allocate_(allocate) {}
  const std::shared_ptr<void>& reserve(int64_t bytes);

 private:
  std::shared_ptr<void> (*allocate_)(int64_t);
  std::shared_ptr<void> memory_;
  int64_t bytes_ = 0;
};

/// What one run at a time works in.
struct Scratch {
  explicit Scratch(const Setting& setting);

  std::shared_ptr<CUstream_st> stream = make_stream();
  /// Temporaries, and after them the workspace.
  GrowingMemory arena;
  /// For each slot: device memory that stands in for a caller's buffer.
  std::vector<GrowingMemory> staging;
  /// The number of a step that met a bad index, or zero. It is in pinned memory, so that reading it takes no copy.
  std::shared_ptr<int32_t> status;
  std::shared_ptr<void> device_sizes;
};

/// Waits for every stream of the current context. CUDA refuses that while any stream is being captured, and spoils the
/// capture, so this takes turns with the making of recordings.
void synchronize_context();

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
  class Recorder;
  /// A launch that takes a caller's buffer.
  struct Patchable {
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS launch;
    std::vector<uint64_t> arguments;
    std::vector<std::vector<std::byte>> extra;
    std::vector<std::pair<int, int>> fields_and_slots;
  };

  std::weak_ptr<void> arena_;
  std::vector<std::shared_ptr<void>> staging_;
  std::vector<Patchable> patchable_;
  std::vector<Invocation> invocations_;  ///< They own the kernels that a library compiled.
  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace kiln::cuda
