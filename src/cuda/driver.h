// The CUDA driver, loaded at run time, and owners for its objects.
#pragma once

#include <cuda.h>

#include <memory>
#include <string>

#include "cuda/dynamic_library.h"
#include "cuda/kernel.h"

namespace kiln::cuda {

const DynamicLibrary& driver_library();
void check(CUresult result, const char* call);

/// Calls the driver, and fails if it does.
#define KILN_CUDA(function, ...) \
  ::kiln::cuda::check(KILN_DYNAMIC(::kiln::cuda::driver_library(), function)(__VA_ARGS__), #function)
/// For destructors, which have no one to tell.
#define KILN_CUDA_UNCHECKED(function, ...) KILN_DYNAMIC(::kiln::cuda::driver_library(), function)(__VA_ARGS__)

/// A GPU and its primary context, which other CUDA users in the process share. The context is never released.
struct Device {
  /// Fails, saying why, if the device cannot be used.
  explicit Device(int ordinal);

  int ordinal;
  CUcontext context = nullptr;
  std::string name;
  Architecture architecture;
  int shared_bytes = 0;  ///< The most that a block may have.
  int driver_version = 0;
};

/// Makes a context current on this thread for a scope, in which the thread may also allocate, free and load kernels
/// while a caller captures a CUDA graph in the strictest mode.
class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context);
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext();

 private:
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

CUcontext current_context();

/// Owns a driver object of the current context, and destroys it with that context current.
template <typename T, typename Destroy>
std::shared_ptr<T> own(T* object, Destroy destroy) {
  return {object, [context = current_context(), destroy](T* owned) {
            const CurrentContext current(context);
            destroy(owned);
          }};
}

inline CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

std::shared_ptr<void> allocate_device(int64_t bytes);
/// Host memory that the device can address, at the same address.
std::shared_ptr<void> allocate_pinned(int64_t bytes);
/// It does not synchronise with the legacy default stream.
std::shared_ptr<CUstream_st> make_stream();
/// A handle does not identify a stream: CU_STREAM_PER_THREAD stands for many, and a new stream may get an old handle.
enum class StreamIdentity : uint64_t {};
StreamIdentity identity_of(CUstream stream);
std::shared_ptr<CUevent_st> make_event(CUevent_flags flags = CU_EVENT_DEFAULT);
/// Copies in any direction, and waits.
void copy_memory(void* to, const void* from, int64_t bytes);

}  // namespace kiln::cuda
