#include "cuda/driver.h"

#include <array>

#include "runtime/backend.h"

namespace kiln::cuda {
namespace {

constexpr int kOldestCapability = 75;
constexpr const char* kDriverAdvice = "An NVIDIA GPU with driver 580 or later is needed";

void check_allocation(CUresult result, std::string_view kind, int64_t bytes) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    throw OutOfMemory(format("out of {} memory: {} bytes could not be allocated", kind, bytes));
  check(result, "an allocation");
}

}  // namespace

const DynamicLibrary& driver_library() {
  static const DynamicLibrary library("libcuda.so.1", kDriverAdvice);
  return library;
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const char* text = "unknown error";
  KILN_CUDA_UNCHECKED(cuGetErrorString, result, &text);
  fail("CUDA: {} failed: {}", call, text);
}

Device::Device(int ordinal) : ordinal(ordinal) {
  KILN_CUDA(cuDriverGetVersion, &driver_version);
  if (driver_version / 1000 < CUDA_VERSION / 1000) {
    fail("the driver supports CUDA {}, but {} is needed. {}", driver_version / 1000, CUDA_VERSION / 1000,
         kDriverAdvice);
  }
  KILN_CUDA(cuInit, 0);
  int count = 0;
  KILN_CUDA(cuDeviceGetCount, &count);
  if (ordinal < 0 || ordinal >= count) fail("there is no device cuda:{}; this machine has {}", ordinal, count);
  CUdevice device = 0;
  KILN_CUDA(cuDeviceGet, &device, ordinal);
  std::array<char, 256> text{};
  KILN_CUDA(cuDeviceGetName, text.data(), text.size(), device);
  name = text.data();
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    KILN_CUDA(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  architecture = {attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                  attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
  shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  if (architecture.capability < kOldestCapability)
    fail("{} is too old: compute capability 7.5 or later is needed", name);
  KILN_CUDA(cuDevicePrimaryCtxRetain, &context, device);
}

CurrentContext::CurrentContext(CUcontext context) {
  KILN_CUDA_UNCHECKED(cuCtxPushCurrent, context);
  KILN_CUDA_UNCHECKED(cuThreadExchangeStreamCaptureMode, &capture_mode_);
}

CurrentContext::~CurrentContext() {
  KILN_CUDA_UNCHECKED(cuThreadExchangeStreamCaptureMode, &capture_mode_);
  KILN_CUDA_UNCHECKED(cuCtxPopCurrent, nullptr);
}

CUcontext current_context() {
  CUcontext context = nullptr;
  KILN_CUDA(cuCtxGetCurrent, &context);
  return context;
}

std::shared_ptr<void> allocate_device(int64_t bytes) {
  CUdeviceptr address = 0;
  check_allocation(KILN_CUDA_UNCHECKED(cuMemAlloc, &address, std::max<int64_t>(bytes, 1)), "GPU", bytes);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  return own(reinterpret_cast<void*>(address),
             [](void* memory) { KILN_CUDA_UNCHECKED(cuMemFree, device_address(memory)); });
}

std::shared_ptr<void> allocate_pinned(int64_t bytes) {
  void* address = nullptr;
  check_allocation(
      KILN_CUDA_UNCHECKED(cuMemHostAlloc, &address, std::max<int64_t>(bytes, 1), CU_MEMHOSTALLOC_DEVICEMAP),
      "pinned host", bytes);
  return own(address, [](void* memory) { KILN_CUDA_UNCHECKED(cuMemFreeHost, memory); });
}

std::shared_ptr<CUstream_st> make_stream() {
  CUstream stream = nullptr;
  KILN_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return own(stream, [](CUstream owned) { KILN_CUDA_UNCHECKED(cuStreamDestroy, owned); });
}

StreamIdentity identity_of(CUstream stream) {
  unsigned long long number = 0;
  KILN_CUDA(cuStreamGetId, stream, &number);
  return StreamIdentity{number};
}

std::shared_ptr<CUevent_st> make_event(CUevent_flags flags) {
  CUevent event = nullptr;
  KILN_CUDA(cuEventCreate, &event, flags);
  return own(event, [](CUevent owned) { KILN_CUDA_UNCHECKED(cuEventDestroy, owned); });
}

void copy_memory(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  KILN_CUDA(cuMemcpyAsync, device_address(to), device_address(from), bytes, CU_STREAM_PER_THREAD);
  KILN_CUDA(cuStreamSynchronize, CU_STREAM_PER_THREAD);
}

}  // namespace kiln::cuda
