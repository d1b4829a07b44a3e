// A steady run is: patch the addresses that changed, launch one graph, wait.
#include "cuda/executor.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace kiln::cuda {
namespace {

/// What an executor's plans share.
struct Resources {
  explicit Resources(const Setting& setting)
      : scratch(setting),
        pinned(setting.schedule.slots.size(), GrowingMemory(allocate_pinned)),
        count_bytes(std::ssize(setting.device_symbols) * int64_t{sizeof(int64_t)}),
        counts(allocate_pinned(count_bytes)) {}

  Scratch scratch;
  std::vector<GrowingMemory> pinned;  ///< For each slot: the way between a caller's host memory and its staging.
  int64_t count_bytes;
  std::shared_ptr<void> counts;  ///< The sizes that depend on data, as the last run found them.
};

class CudaPlan final : public Plan {
 public:
  CudaPlan(const CudaProgram& program, Resources& resources, const Bindings& sizes)
      : setting_(program.setting()),
        resources_(resources),
        sizes_(sizes),
        work_(program.work_for(sizes)),
        addresses_(setting_.schedule.slots.size()) {
    for (const Slot& slot : setting_.schedule.slots) bytes_.push_back(slot.byte_count(sizes));
  }

  void enqueue(std::span<const Buffer> inputs, std::span<const Buffer> outputs, Stream stream) override {
    const CurrentContext current(setting_.device.context);
    stream_ = stream ? static_cast<CUstream>(*stream) : resources_.scratch.stream.get();
    try {
      start(inputs, outputs);
    } catch (...) {
      // The caller may free its buffers as soon as it hears of the failure, and the next run reuses ours.
      KILN_CUDA_UNCHECKED(cuStreamSynchronize, stream_);
      *resources_.scratch.status = 0;
      throw;
    }
    copy(resources_.counts.get(), resources_.scratch.device_sizes.get(), resources_.count_bytes);
  }

  Bindings finish() override {
    const CurrentContext current(setting_.device.context);
    KILN_CUDA(cuStreamSynchronize, stream_);
    if (const int32_t step = std::exchange(*resources_.scratch.status, 0); step != 0) report_bad_index(step - 1);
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
    const auto time = [&](size_t first, size_t end) {
      const Recording part(setting_, resources_.scratch, sizes_, std::span(work_).subspan(first, end - first),
                           addresses_);
      return part.time(resources_.scratch.stream.get(), 9);
    };
    std::vector<double> milliseconds(setting_.schedule.steps.size());
    double before = 0;
    for (size_t first = 0, index = 0; index < work_.size(); ++index) {
      if (before > kLongestStretch) before = time(first = index - 1, index);
      const double through = time(first, index + 1);
      milliseconds[work_[index].method->step] = std::max(0.0, through - std::exchange(before, through));
    }
    *resources_.scratch.status = 0;
    return milliseconds;
  }

 private:
  void start(std::span<const Buffer> inputs, std::span<const Buffer> outputs) {
    host_outputs_.clear();
    for (int slot = 0; slot < std::ssize(inputs); ++slot) {
      if (stage(slot, inputs[slot])) copy_in(slot, inputs[slot]);
    }
    for (size_t index = 0; index < outputs.size(); ++index) stage(setting_.schedule.outputs[index], outputs[index]);

    if (recording_ && !recording_->is_stale()) {
      recording_->point_at(addresses_);
    } else {
      recording_.emplace(setting_, resources_.scratch, sizes_, work_, addresses_);
    }
    recording_->launch(stream_);

    for (size_t index = 0; index < outputs.size(); ++index) {
      const int slot = setting_.schedule.outputs[index];
      if (addresses_[slot] != outputs[index].data) copy_out(slot, outputs[index]);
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
    if (buffer.device != kHost) return copy(addresses_[slot], buffer.data, bytes_[slot]);
    // In pieces, so that the transfer of one overlaps the copying of the next.
    constexpr int64_t kPiece = int64_t{1} << 20;
    for (int64_t offset = 0; offset < bytes_[slot]; offset += kPiece) {
      const int64_t bytes = std::min(kPiece, bytes_[slot] - offset);
      void* piece =
          std::memcpy(static_cast<char*>(pinned(slot)) + offset, static_cast<char*>(buffer.data) + offset, bytes);
      copy(static_cast<char*>(addresses_[slot]) + offset, piece, bytes);
    }
  }

  void copy_out(int slot, const Buffer& buffer) {
    if (bytes_[slot] == 0) return;
    copy(buffer.device == kHost ? pinned(slot) : buffer.data, addresses_[slot], bytes_[slot]);
    if (buffer.device == kHost) host_outputs_.emplace_back(slot, buffer.data);
  }

  [[noreturn]] void report_bad_index(int step) const {
    std::vector<std::string> suspects;
    for (const Node* node : setting_.schedule.steps.at(step).region.body().nodes()) {
      if (node->op() == Op::Gather || node->op() == Op::Scatter) suspects.push_back(to_string(node->origin()));
    }
    fail("{}: an index is out of range. Check the inputs that it comes from", join(suspects, " or "));
  }

  const Setting& setting_;
  Resources& resources_;
  Bindings sizes_;
  std::vector<Work> work_;
  Integers bytes_;
  std::vector<void*> addresses_;
  std::optional<Recording> recording_;
  CUstream stream_ = nullptr;
  std::vector<std::pair<int, void*>> host_outputs_;
};

class CudaExecutor final : public Executor {
 public:
  explicit CudaExecutor(const CudaProgram& program) : program_(program), resources_(program.setting()) {}

  std::unique_ptr<Plan> plan(const Bindings& sizes) override {
    const CurrentContext current(program_.setting().device.context);
    return std::make_unique<CudaPlan>(program_, resources_, sizes);
  }

 private:
  const CudaProgram& program_;
  Resources resources_;
};

}  // namespace

std::unique_ptr<Executor> make_cuda_executor(const CudaProgram& program) {
  const CurrentContext current(program.setting().device.context);
  return std::make_unique<CudaExecutor>(program);
}

}  // namespace kiln::cuda
