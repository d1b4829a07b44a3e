#include "runtime/backend.h"

#include "base/error.h"
#include "cuda/jit.h"
#include "cuda/libraries/libraries.h"
#include "cuda/limits.h"
#include "cuda/pool.h"
#include "cuda/program.h"

namespace kiln::cuda {
namespace {

std::string version_or_reason(size_t (*version_of)()) try {
  const size_t version = version_of();
  return format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
} catch (const Failure& failure) {
  return failure.what();
}

class CudaBackend final : public Backend {
 public:
  // Asking for NVRTC's version here makes its absence a reason not to open the device, rather than a failed build.
  explicit CudaBackend(int ordinal)
      : device_(ordinal), nvrtc_version_(nvrtc_version()), pool_(std::make_shared<Pool>(device_.context)) {}

  int device() const override { return device_.ordinal; }

  std::vector<std::pair<std::string, std::string>> describe() const override {
    const int capability = device_.architecture.capability;
    return {{"device", device_.name},
            {"compute capability", format("{}.{}", capability / 10, capability % 10)},
            {"driver's CUDA", format("{}.{}", device_.driver_version / 1000, device_.driver_version % 1000 / 10)},
            {"NVRTC", nvrtc_version_}};
  }

  std::vector<std::pair<std::string, std::string>> describe_libraries() const override {
    return {{"cuBLASLt", version_or_reason(cublas_version)}, {"cuDNN", version_or_reason(cudnn_version)}};
  }

  DeviceLimits limits(Precision arithmetic, int /*threads*/) const override { return limits_of(device_, arithmetic); }

  Target target(Precision precision) const override { return target_for(device_.architecture, precision); }

  std::unique_ptr<Program> compile(const Graph& lowered, const CompileSettings& settings) override {
    if (settings.precision == Precision::BF16 && device_.architecture.capability < 80 && settings.log) {
      settings.log(Severity::Warning,
                   format("{} has no BF16 arithmetic, so bf16 runs as fp32 and is no faster. Use fp16", device_.name));
    }
    const CurrentContext current(device_.context);
    return std::make_unique<CudaProgram>(device_, lowered, settings);
  }

  std::shared_ptr<void> allocate(int64_t bytes, Stream stream) override { return pool_->allocate(bytes, stream); }

  std::shared_ptr<void> reserve(int64_t bytes) override { return pool_->reserve(bytes); }

  bool is_capturing(void* stream) const override {
    if (stream == nullptr) return false;
    const CurrentContext current(device_.context);
    CUstreamCaptureStatus status{};
    KILN_CUDA(cuStreamIsCapturing, static_cast<CUstream>(stream), &status);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void copy(Buffer to, Buffer from, int64_t bytes) override {
    const CurrentContext current(device_.context);
    copy_memory(to.data, from.data, bytes);
  }

  void enqueue_copy(Buffer to, Buffer from, int64_t bytes, void* stream) override {
    if (bytes == 0) return;
    const CurrentContext current(device_.context);
    KILN_CUDA(cuMemcpyAsync, device_address(to.data), device_address(from.data), bytes, static_cast<CUstream>(stream));
  }

  std::shared_ptr<void> make_stream() override {
    const CurrentContext current(device_.context);
    return cuda::make_stream();
  }

  void wait(void* stream) override {
    const CurrentContext current(device_.context);
    KILN_CUDA(cuStreamSynchronize, static_cast<CUstream>(stream));
  }

  void synchronize() override {
    const CurrentContext current(device_.context);
    synchronize_context();
  }

 private:
  Device device_;
  std::string nvrtc_version_;
  std::shared_ptr<Pool> pool_;
};

}  // namespace
}  // namespace kiln::cuda

extern "C" [[gnu::visibility("default")]] kiln::Backend* kiln_open_cuda_backend(int ordinal) {
  return new kiln::cuda::CudaBackend(ordinal);
}
