// A steady run is: patch the addresses that changed, launch one graph, wait.
#include "cuda/executor.h"
#include "runtime/overflow.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "cuda/ranges.h"

namespace kiln::cuda {
namespace {

/// Marks the end of an executor's latest detached run. Its stream may be gone by the time that anyone waits.
class Fence {
 public:
  void place(CUstream stream) {
    KILN_CUDA(cuEventRecord, event_.get(), stream);
    stream_ = identity_of(stream);
  }
  /// Holds back what comes next on `stream` until that run has ended.
  void precede(CUstream stream) const {
    if (stream_ && *stream_ != identity_of(stream)) KILN_CUDA(cuStreamWaitEvent, stream, event_.get(), 0);
  }
  CUresult wait() {
    if (!std::exchange(stream_, std::nullopt)) return CUDA_SUCCESS;
    const CurrentContext current(context_);
    return KILN_CUDA_UNCHECKED(cuEventSynchronize, event_.get());
  }

 private:
  CUcontext context_ = current_context();
  std::shared_ptr<CUevent_st> event_ = make_event(CU_EVENT_DISABLE_TIMING);
  std::optional<StreamIdentity> stream_;
};

/// What an executor's plans share.
struct Resources {
  Resources(const Setting& setting, const Allocator& allocate)
      : setting(setting),
        scratch(setting, fenced(allocate)),
        pinned(setting.schedule.slots.size(), GrowingMemory(fenced(allocate_pinned))),
        count_bytes(std::ssize(setting.device_symbols) * int64_t{sizeof(int64_t)}),
        counts(allocate_pinned(count_bytes)) {}

  /// Memory that is not given back while a detached run may be using it.
  Allocator fenced(Allocator allocate) {
    return [this, allocate = std::move(allocate)](int64_t bytes) -> std::shared_ptr<void> {
      std::shared_ptr<void> memory = allocate(bytes);
      return {memory.get(), [this, memory](void* /*address*/) mutable {
                fence.wait();
                memory.reset();
              }};
    };
  }

  bool has_fault() const { return scratch.status->bad_index != 0 || scratch.status->overflow != 0; }

  /// Reports, once, what the kernels have found. They have all ended.
  void check_status(std::string_view when) const {
    const auto [bad_index, overflow] = std::exchange(*scratch.status, {});
    // An overflow may lead to a bad index.
    if (overflow != 0) fail_overflow(setting.schedule.steps.at(overflow - 1).region.node(), when);
    if (bad_index != 0) {
      std::vector<std::string> suspects;
      for (const Node* node : setting.schedule.steps.at(bad_index - 1).region.body().nodes()) {
        if (node->op() == Op::Gather || node->op() == Op::Scatter || node->op() == Op::RoiPool)
          suspects.push_back(to_string(node->origin()));
      }
      fail("{}{}: an index is out of range. Check the inputs that it comes from", when, join(suspects, " or "));
    }
  }

  const Setting& setting;
  Fence fence;
  Scratch scratch;
  std::vector<GrowingMemory> pinned;  ///< For each slot: the way between a caller's host memory and its staging.
  int64_t count_bytes;
  std::shared_ptr<void> counts;              ///< The sizes that depend on data, as the last run found them.
  std::set<std::shared_ptr<void>> captured;  ///< The memory and kernels that the caller's graphs refer to.
};

class CudaPlan final : public Plan {
 public:
  CudaPlan(const CudaProgram& program, Resources& resources, const Bindings& sizes)
      : setting_(program.setting()),
        resources_(resources),
        sizes_(sizes),
        work_(std::make_shared<std::vector<Work>>(program.work_for(sizes))),
        addresses_(setting_.schedule.slots.size()) {
    for (const Slot& slot : setting_.schedule.slots) {
      const bool is_port = slot.kind == Slot::Kind::Input || slot.kind == Slot::Kind::Output;
      bytes_.push_back(is_port ? slot.byte_count(sizes) : 0);
    }
    std::vector<bool> is_read(setting_.schedule.slots.size());
    for (const Step& step : setting_.schedule.steps) {
      for (const int slot : step.reads) is_read[slot] = true;
    }
    for (size_t slot = 0; slot < bytes_.size(); ++slot) {
      if (setting_.schedule.slots[slot].kind == Slot::Kind::Input && !is_read[slot]) bytes_[slot] = 0;
    }
  }

  void enqueue(const Call& call) override {
    const ProfilerRange range("run");
    const CurrentContext current(setting_.device.context);
    stream_ = call.stream ? static_cast<CUstream>(*call.stream) : resources_.scratch.stream.get();
    if (call.mode == Call::Mode::Captured) return capture(call);
    if (resources_.has_fault()) {
      check(resources_.fence.wait(), "cuEventSynchronize");
      resources_.check_status("in an earlier run, ");
    }
    resources_.fence.precede(stream_);
    try {
      copy_inputs(call);
      launch();
      copy_outputs(call);
    } catch (...) {
      // The caller may free its buffers as soon as it hears of the failure, and the next run reuses ours.
      KILN_CUDA_UNCHECKED(cuStreamSynchronize, stream_);
      throw;
    }
    if (call.mode == Call::Mode::Detached) return resources_.fence.place(stream_);
    copy(resources_.counts.get(), resources_.scratch.device_sizes.get(), resources_.count_bytes);
  }

  Bindings finish() override {
    const CurrentContext current(setting_.device.context);
    KILN_CUDA(cuStreamSynchronize, stream_);
    resources_.check_status("");
    for (const auto& [slot, data] : host_outputs_) std::memcpy(data, pinned(slot), bytes_[slot]);

    const auto* values = static_cast<const int64_t*>(resources_.counts.get());
    Bindings found;
    for (size_t index = 0; index < setting_.device_symbols.size(); ++index)
      found[setting_.device_symbols[index]] = {values[index], values[index]};
    return found;
  }

  /// Steps overlap, so each is given the time that it adds to the steps before it. Those go back only as far as it
  /// takes to leave the cache as a whole run would, since a long stretch would drown the difference in noise.
  std::vector<double> profile() override {
    constexpr double kLongestStretch = 0.3;  // Milliseconds.
    const CurrentContext current(setting_.device.context);
    const std::span<const Work> work = *work_;
    const auto time = [&](size_t first, size_t end) {
      const Recording part(setting_, resources_.scratch, sizes_, work.subspan(first, end - first), addresses_);
      return part.time(resources_.scratch.stream.get(), 9);
    };
    std::vector<double> milliseconds(setting_.schedule.steps.size());
    double before = 0;
    for (size_t first = 0, index = 0; index < work.size(); ++index) {
      if (before > kLongestStretch) before = time(first = index - 1, index);
      const double through = time(first, index + 1);
      milliseconds[work[index].method->step] = std::max(0.0, through - std::exchange(before, through));
    }
    *resources_.scratch.status = {};
    return milliseconds;
  }

  int64_t working_bytes() const override {
    return std::accumulate(bytes_.begin(), bytes_.end(), arena_bytes(plan_memory(setting_.schedule, sizes_), *work_));
  }

 private:
  /// A shape's first run launches its kernels one by one, while the device works on those before. Making a graph takes
  /// longer than that, and pays only if the shape comes again.
  void launch() {
    if (recording_ && !recording_->is_stale()) {
      recording_->point_at(addresses_);
    } else if (!std::exchange(has_run_, true)) {
      launch_directly(setting_, resources_.scratch, sizes_, *work_, addresses_, stream_);
      return;
    } else {
      recording_.emplace(setting_, resources_.scratch, sizes_, *work_, addresses_);
    }
    recording_->launch(stream_);
  }

  void capture(const Call& call) {
    // Freeing memory would wait for the device, which spoils a capture.
    const auto keep_scratch = [&] {
      resources_.captured.insert(resources_.scratch.arena.memory());
      for (const GrowingMemory& area : resources_.scratch.staging) resources_.captured.insert(area.memory());
    };
    for (size_t slot = 0; slot < call.inputs.size(); ++slot) {
      if (call.inputs[slot].device != kHost || bytes_[slot] == 0) continue;
      fail("input \"{}\" is on the host, where a CUDA graph cannot read it. Move it to the GPU",
           setting_.schedule.slots[slot].value.producer().attributes().text("name"));
    }
    keep_scratch();
    copy_inputs(call);
    launch_directly(setting_, resources_.scratch, sizes_, *work_, addresses_, stream_);
    copy_outputs(call);
    keep_scratch();
    resources_.captured.insert(work_);
  }

  /// Also settles where the kernels find every input and output.
  void copy_inputs(const Call& call) {
    for (int slot = 0; slot < std::ssize(call.inputs); ++slot) {
      if (stage(slot, call.inputs[slot])) copy_in(slot, call.inputs[slot]);
    }
    for (size_t index = 0; index < call.outputs.size(); ++index)
      stage(setting_.schedule.outputs[index], call.outputs[index]);
  }

  void copy_outputs(const Call& call) {
    host_outputs_.clear();
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      const int slot = setting_.schedule.outputs[index];
      const Buffer& buffer = call.outputs[index];
      if (addresses_[slot] == buffer.data || bytes_[slot] == 0) continue;
      copy(buffer.device == kHost ? pinned(slot) : buffer.data, addresses_[slot], bytes_[slot]);
      if (buffer.device == kHost) host_outputs_.emplace_back(slot, buffer.data);
    }
  }

  void* pinned(int slot) const { return resources_.pinned[slot].reserve(bytes_[slot]).get(); }

  /// Kernels use the caller's buffer itself if it is on the device and aligned for their widest access.
  bool stage(int slot, const Buffer& buffer) {
    const bool is_usable = buffer.device != kHost && device_address(buffer.data) % 16 == 0 && bytes_[slot] > 0;
    addresses_[slot] = is_usable ? buffer.data : resources_.scratch.staging[slot].reserve(bytes_[slot]).get();
    return !is_usable;
  }

  void copy(void* to, const void* from, int64_t bytes) const {
    if (bytes > 0) KILN_CUDA(cuMemcpyAsync, device_address(to), device_address(from), bytes, stream_);
  }

  void copy_in(int slot, const Buffer& buffer) const {
    if (buffer.device != kHost || bytes_[slot] == 0) return copy(addresses_[slot], buffer.data, bytes_[slot]);
    check(resources_.fence.wait(), "cuEventSynchronize");  // A detached run may not have read the pinned memory yet.
    // In pieces, so that the transfer of one overlaps the copying of the next.
    constexpr int64_t kPiece = int64_t{1} << 20;
    for (int64_t offset = 0; offset < bytes_[slot]; offset += kPiece) {
      const int64_t bytes = std::min(kPiece, bytes_[slot] - offset);
      void* piece =
          std::memcpy(static_cast<char*>(pinned(slot)) + offset, static_cast<char*>(buffer.data) + offset, bytes);
      copy(static_cast<char*>(addresses_[slot]) + offset, piece, bytes);
    }
  }

  const Setting& setting_;
  Resources& resources_;
  Bindings sizes_;
  std::shared_ptr<std::vector<Work>> work_;
  Integers bytes_;  ///< For each slot that is an output, or an input that some step reads. Else zero.
  std::vector<void*> addresses_;
  bool has_run_ = false;
  std::optional<Recording> recording_;
  CUstream stream_ = nullptr;
  std::vector<std::pair<int, void*>> host_outputs_;
};

class CudaExecutor final : public Executor {
 public:
  CudaExecutor(const CudaProgram& program, const Allocator& allocate)
      : program_(program), resources_(program.setting(), allocate) {}
  ~CudaExecutor() override { resources_.fence.wait(); }

  std::unique_ptr<Plan> plan(const Bindings& sizes) override {
    const CurrentContext current(program_.setting().device.context);
    return std::make_unique<CudaPlan>(program_, resources_, sizes);
  }

  void wait() override {
    check(resources_.fence.wait(), "cuEventSynchronize");
    resources_.check_status("");
  }

 private:
  const CudaProgram& program_;
  Resources resources_;
};

}  // namespace

std::unique_ptr<Executor> make_cuda_executor(const CudaProgram& program, const Allocator& working_memory) {
  const CurrentContext current(program.setting().device.context);
  return std::make_unique<CudaExecutor>(program, working_memory);
}

}  // namespace kiln::cuda
