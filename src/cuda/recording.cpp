#include "cuda/recording.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <shared_mutex>

#include "base/error.h"
#include "cuda/generate/generated.h"
#include "cuda/problems.h"
#include "cuda/ranges.h"

namespace kiln::cuda {
namespace {

std::shared_mutex capture_mutex;

bool uses_dependent_launch(const Device& device) {
  const char* choice = std::getenv("TENSORKILN_DEPENDENT_LAUNCH");
  return device.architecture.capability >= 90 && (choice == nullptr || std::string_view(choice) != "0");
}

/// See Divisor in kernels/prelude.cuh.
uint64_t encode_divisor(int64_t size) {
  const auto divisor = static_cast<uint64_t>(std::max<int64_t>(size, 1));
  const uint64_t shift = std::bit_width(divisor - 1);
  return shift << 32 | static_cast<uint32_t>((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1);
}

std::vector<void*> parameter_pointers(std::vector<uint64_t>& arguments, std::vector<std::vector<std::byte>>& extra) {
  std::vector<void*> pointers{arguments.data()};
  for (auto& bytes : extra) pointers.push_back(bytes.data());
  return pointers;
}

bool belongs_to_caller(const Slot& slot) { return slot.kind == Slot::Kind::Input || slot.kind == Slot::Kind::Output; }

}  // namespace

void put_in_order(std::vector<Work>& work, const Schedule& schedule) {
  std::ranges::sort(work, {}, [](const Work& item) { return item.method->step; });
  std::set<int> done;
  for (Work& item : std::exchange(work, {})) {
    if (done.contains(item.method->step)) continue;
    if (item.method->candidate->runs_sequel) done.insert(schedule.steps[item.method->step].sequel.value());
    work.push_back(std::move(item));
  }
}

void synchronize_context() {
  const std::unique_lock lock(capture_mutex);
  KILN_CUDA(cuCtxSynchronize);
}

const std::shared_ptr<void>& GrowingMemory::reserve(int64_t bytes) {
  if (memory_ && bytes <= bytes_) return memory_;
  const int64_t wanted = std::max(bytes, bytes_ + bytes_ / 4);
  memory_.reset();
  bytes_ = 0;
  memory_ = allocate_(wanted);
  bytes_ = wanted;
  return memory_;
}

Scratch::Scratch(const Setting& setting, const Allocator& allocate)
    : arena(allocate),
      staging(setting.schedule.slots.size(), GrowingMemory(allocate)),
      status(std::static_pointer_cast<Status>(allocate_pinned(sizeof(Status)))),
      device_sizes(allocate_device(std::ssize(setting.device_symbols) * int64_t{sizeof(int64_t)})),
      signals(allocate_device(kSignals * sizeof(uint32_t))) {
  *status = {};
  copy_memory(signals.get(), std::array<uint32_t, kSignals>{}.data(), kSignals * sizeof(uint32_t));
}

int64_t arena_bytes(const MemoryPlan& plan, std::span<const Work> work) {
  int64_t workspace_bytes = 0;
  for (const Work& item : work) workspace_bytes = std::max(workspace_bytes, item.invocation.workspace_bytes);
  return plan.bytes + workspace_bytes;
}

namespace {

class Recorder final : public Launcher {
 public:
  /// `patchable`, where it is given, gathers the launches that take a caller's buffer from the capture of `stream`.
  Recorder(const Setting& setting, Scratch& scratch, const Bindings& sizes, std::span<const Work> work,
           std::span<void* const> addresses, CUstream stream, std::vector<Patchable>* patchable)
      : setting_(setting),
        scratch_(scratch),
        sizes_(sizes),
        addresses_(addresses),
        stream_(stream),
        patchable_(patchable),
        plan_(plan_memory(setting.schedule, sizes)),
        dependent_(uses_dependent_launch(setting.device)),
        memory_{scratch.arena.reserve(arena_bytes(plan_, work))},
        arena_(static_cast<std::byte*>(memory_.front().get())) {}

  /// The arena, then the staging areas that have been used.
  const std::vector<std::shared_ptr<void>>& memory() const { return memory_; }

  /// Records the first of what remains.
  void record(std::span<const Work> remaining) {
    method_ = remaining.front().method;
    const ProfilerRange range(step());
    later_ = remaining.subspan(1);
    came_backwards_ = std::exchange(goes_backwards_, false);
    if (!method_->candidate->overlaps) companion_ = nullptr;
    remaining.front().invocation.record(*this);
    for (const int slot : std::exchange(staged_outputs_, {})) copy(slot, false);
  }

  CUstream stream() const override { return stream_; }
  void* constant(int index) const override { return method_->constants.at(index).get(); }
  void* workspace() const override { return arena_ + plan_.bytes; }

  uint32_t* signals() const override { return static_cast<uint32_t*>(scratch_.signals.get()); }

  bool choose_backwards() override { return goes_backwards_ = !came_backwards_; }

  std::span<const char> upcoming_weights() const override {
    const auto next = std::ranges::find_if(later_, [](const Work& item) { return item.invocation.prefetch_bytes > 0; });
    if (next == later_.end()) return {};
    return {static_cast<const char*>(next->method->constants.front().get()),
            static_cast<size_t>(next->invocation.prefetch_bytes)};
  }

  void* input(int index) override {
    const int slot = step().reads.at(index);
    if (!belongs_to_caller(slots()[slot])) return own_address(slot, index);
    if (!staged_.contains(slot)) copy(slot, true);
    return staging(slot);
  }

  void* output(int index) override {
    const int slot = step().writes.at(index);
    if (!belongs_to_caller(slots()[slot])) return own_address(slot, index);
    staged_outputs_.insert(slot);
    return staging(slot);
  }

  void launch(int kernel, const Geometry& geometry, std::span<const std::span<const std::byte>> extra) override {
    Patchable call{};
    for (const Parameter& parameter : method_->candidate->kernels.at(kernel).parameters) add_argument(call, parameter);
    for (const auto bytes : extra) call.extra.emplace_back(bytes.begin(), bytes.end());
    submit(*method_->functions.at(kernel), geometry, std::move(call));
    if (element_count(geometry.grid) == 0) return;
    if (method_->candidate->overlaps) companion_ = &step();
    follows_count_ = sets_symbol(step());
  }

 private:
  const std::vector<Slot>& slots() const { return setting_.schedule.slots; }
  const Step& step() const { return setting_.schedule.steps[method_->step]; }

  void* own_address(int slot, int index) const {
    return slots()[slot].kind == Slot::Kind::Constant ? method_->plain_constant(index) : arena_ + plan_.offsets[slot];
  }

  void* staging(int slot) {
    if (!staged_.contains(slot)) {
      staged_[slot] = memory_.emplace_back(scratch_.staging[slot].reserve(slots()[slot].byte_count(sizes_))).get();
    }
    return staged_.at(slot);
  }

  void add_buffer(Patchable& call, int slot) const {
    call.fields_and_slots.emplace_back(call.arguments.size(), slot);
    call.arguments.push_back(device_address(addresses_[slot]));
  }

  void add_argument(Patchable& call, const Parameter& parameter) {
    std::vector<uint64_t>& arguments = call.arguments;
    switch (parameter.kind) {
      case Parameter::Kind::Input:
      case Parameter::Kind::Output: {
        const int slot = (parameter.kind == Parameter::Kind::Input ? step().reads : step().writes).at(parameter.index);
        if (belongs_to_caller(slots()[slot])) return add_buffer(call, slot);
        return arguments.push_back(device_address(own_address(slot, parameter.index)));
      }
      case Parameter::Kind::Constant: return arguments.push_back(device_address(constant(parameter.index)));
      case Parameter::Kind::Workspace: return arguments.push_back(device_address(workspace()));
      case Parameter::Kind::Status: return arguments.push_back(device_address(scratch_.status.get()));
      case Parameter::Kind::Step: return arguments.push_back(method_->step + 1);
      case Parameter::Kind::DeviceSizes: return arguments.push_back(device_address(scratch_.device_sizes.get()));
      case Parameter::Kind::Size: return arguments.push_back(parameter.size.evaluate(sizes_));
      case Parameter::Kind::Beside:
        return arguments.push_back(dependent_ && companion_ != nullptr && companion_ != &step() &&
                                   companion_->wave == step().wave);
      case Parameter::Kind::Settled: return arguments.push_back(!follows_count_);
      case Parameter::Kind::Divisor: return arguments.push_back(encode_divisor(parameter.size.evaluate(sizes_)));
    }
  }

  void copy(int slot, bool from_caller) {
    const int64_t bytes = slots()[slot].byte_count(sizes_);
    companion_ = nullptr;
    Patchable call{};
    if (from_caller) add_buffer(call, slot);
    call.arguments.push_back(device_address(staging(slot)));
    if (!from_caller) add_buffer(call, slot);
    call.arguments.push_back(bytes);
    submit(*setting_.copy, {{ceil_divide(bytes, int64_t{64} * kSequenceThreads), 1, 1}, kSequenceThreads},
           std::move(call));
  }

  void submit(const Function& function, const Geometry& geometry, Patchable call) {
    if (element_count(geometry.grid) == 0) return;
    if (call.arguments.empty()) call.arguments.push_back(0);
    const auto [x, y, z] = geometry.grid;
    call.launch = {function.handle,
                   static_cast<unsigned>(x),
                   static_cast<unsigned>(y),
                   static_cast<unsigned>(z),
                   static_cast<unsigned>(geometry.threads),
                   1,
                   1,
                   static_cast<unsigned>(geometry.shared_bytes)};
    std::vector<CUlaunchAttribute> attributes;
    if (dependent_) {
      attributes.emplace_back(CUlaunchAttribute{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION})
          .value.programmaticStreamSerializationAllowed = 1;
    }
    if (geometry.cluster > 1) {
      attributes.emplace_back(CUlaunchAttribute{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}).value.clusterDim = {
          static_cast<unsigned>(geometry.cluster), 1, 1};
    }
    const CUDA_KERNEL_NODE_PARAMS& launch = call.launch;
    const CUlaunchConfig config{launch.gridDimX,
                                launch.gridDimY,
                                launch.gridDimZ,
                                launch.blockDimX,
                                1,
                                1,
                                launch.sharedMemBytes,
                                stream(),
                                attributes.data(),
                                static_cast<unsigned>(attributes.size())};
    KILN_CUDA(cuLaunchKernelEx, &config, function.handle, parameter_pointers(call.arguments, call.extra).data(),
              nullptr);
    if (call.fields_and_slots.empty() || patchable_ == nullptr) return;

    CUstreamCaptureStatus status{};
    const CUgraphNode* last = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    KILN_CUDA(cuStreamGetCaptureInfo, stream(), &status, nullptr, nullptr, &last, &edges, &count);
    call.node = *last;
    patchable_->push_back(std::move(call));
  }

  const Setting& setting_;
  Scratch& scratch_;
  const Bindings& sizes_;
  std::span<void* const> addresses_;
  CUstream stream_;
  std::vector<Patchable>* patchable_;
  MemoryPlan plan_;
  bool dependent_;
  std::vector<std::shared_ptr<void>> memory_;
  std::byte* arena_;
  const Method* method_ = nullptr;
  std::span<const Work> later_;
  const Step* companion_ = nullptr;  ///< That of the last kernel, if another may run beside it.
  bool follows_count_ = false;       ///< Whether the last kernel sets a size.
  bool came_backwards_ = false;
  bool goes_backwards_ = false;
  std::map<int, void*> staged_;
  std::set<int> staged_outputs_;
};

}  // namespace

std::vector<std::shared_ptr<void>> launch_directly(const Setting& setting, Scratch& scratch, const Bindings& sizes,
                                                   std::span<const Work> work, std::span<void* const> addresses,
                                                   CUstream stream) {
  Recorder recorder(setting, scratch, sizes, work, addresses, stream, nullptr);
  for (size_t index = 0; index < work.size(); ++index) recorder.record(work.subspan(index));
  return recorder.memory();
}

Recording::Recording(const Setting& setting, Scratch& scratch, const Bindings& sizes, std::span<const Work> work,
                     std::span<void* const> addresses) {
  Recorder recorder(setting, scratch, sizes, work, addresses, scratch.stream.get(), &patchable_);
  for (const Work& item : work) invocations_.push_back(item.invocation);
  const auto end_capture = [&] {
    CUgraph graph = nullptr;
    const CUresult result = KILN_CUDA_UNCHECKED(cuStreamEndCapture, recorder.stream(), &graph);
    if (result == CUDA_SUCCESS) graph_ = own(graph, [](CUgraph owned) { KILN_CUDA_UNCHECKED(cuGraphDestroy, owned); });
    return result;
  };
  std::shared_lock lock(capture_mutex);
  // Relaxed, so that this thread and others may allocate meanwhile.
  KILN_CUDA(cuStreamBeginCapture, recorder.stream(), CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    for (size_t index = 0; index < work.size(); ++index) recorder.record(work.subspan(index));
  } catch (...) {
    end_capture();
    throw;
  }
  check(end_capture(), "cuStreamEndCapture");
  lock.unlock();
  arena_ = recorder.memory().front();
  staging_.assign(recorder.memory().begin() + 1, recorder.memory().end());
  CUgraphExec executable = nullptr;
  KILN_CUDA(cuGraphInstantiate, &executable, graph_.get(), 0);
  executable_ = own(executable, [](CUgraphExec owned) { KILN_CUDA_UNCHECKED(cuGraphExecDestroy, owned); });
}

void Recording::point_at(std::span<void* const> addresses) {
  for (Patchable& call : patchable_) {
    for (const auto& [field, slot] : call.fields_and_slots) {
      const uint64_t address = device_address(addresses[slot]);
      if (std::exchange(call.arguments[field], address) != address) call.is_behind = true;
    }
    if (!call.is_behind) continue;
    std::vector<void*> pointers = parameter_pointers(call.arguments, call.extra);
    call.launch.kernelParams = pointers.data();
    KILN_CUDA(cuGraphExecKernelNodeSetParams, executable_.get(), call.node, &call.launch);
    call.is_behind = false;
  }
}

double Recording::time(CUstream stream, int launches) const {
  std::vector<std::shared_ptr<CUevent_st>> marks(launches + 1);
  std::ranges::generate(marks, [] { return make_event(); });
  // The first launch warms up, and lets the host get ahead of the device.
  for (const auto& mark : marks) {
    launch(stream);
    KILN_CUDA(cuEventRecord, mark.get(), stream);
  }
  KILN_CUDA(cuStreamSynchronize, stream);
  std::vector<float> times(launches);
  for (int index = 0; index < launches; ++index)
    KILN_CUDA(cuEventElapsedTime, &times[index], marks[index].get(), marks[index + 1].get());
  std::ranges::sort(times);
  return times[launches / 2];
}

}  // namespace kiln::cuda
