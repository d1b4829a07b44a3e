#include "compiler/devices.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <charconv>

#include "base/error.h"
#include "base/file.h"

#ifdef KILN_HAS_CPU
#include "cpu/backend.h"
#endif

namespace kiln {
namespace {

bool is_forked_from_cuda = false;

/// The CUDA back end lies beside the file that holds this code. It is never unloaded: outputs may outlive every engine.
OpenCudaBackend load_cuda_library() {
  const std::string path = file_holding(&is_forked_from_cuda).replace_filename("libtensorkiln_cuda.so");
  if (access(path.c_str(), F_OK) != 0)
    fail("this build has no CUDA back end. Build again with CUDA 13's headers present");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, kCudaEntry);
  if (entry == nullptr) {
    fail("{}. The GPU needs NVIDIA's driver, CUDA 13 and cuDNN 9; `pip install tensorkiln[cuda]` gives the last two",
         dlerror());
  }
  return reinterpret_cast<OpenCudaBackend>(entry);
}

std::shared_ptr<Backend> open_cuda(int ordinal) try {
  static const OpenCudaBackend open = load_cuda_library();
  check_survived_fork(ordinal);
  std::shared_ptr<Backend> backend(open(ordinal));
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { is_forked_from_cuda = true; });
  return backend;
} catch (const Failure& failure) {
  fail("cannot use {}: {}", device_name(ordinal), failure.what());
}

std::shared_ptr<Backend> open_cpu() {
#ifdef KILN_HAS_CPU
  return make_cpu_backend();
#else
  fail("cannot use the CPU: this build has no CPU back end. Build again with -DKILN_CPU=ON");
#endif
}

std::shared_ptr<Backend> open_best(const Log& log) try { return open_cuda(0); } catch (const Failure& failure) {
  const bool has_gpu = access("/dev/nvidiactl", F_OK) == 0;
  log(has_gpu ? Severity::Warning : Severity::Debug, format("taking the CPU: {}", failure.what()));
  return open_cpu();
}

}  // namespace

std::shared_ptr<Backend> open_backend(std::string_view device, const Log& log) {
  if (device == "auto") return open_best(log);
  if (device == "cpu") return open_cpu();
  if (device == "cuda") return open_cuda(0);
  if (constexpr std::string_view kPrefix = "cuda:"; device.starts_with(kPrefix)) {
    uint16_t ordinal = 0;
    const auto [end, error] = std::from_chars(device.begin() + kPrefix.size(), device.end(), ordinal);
    if (error == std::errc() && end == device.end()) return open_cuda(ordinal);
  }
  fail("unknown device \"{}\". Use auto, cpu, cuda or cuda:N", device);
}

bool survived_fork(int device) { return device == kHost || !is_forked_from_cuda; }

void check_survived_fork(int device) {
  if (!survived_fork(device))
    fail("this process was forked from one that uses the GPU, which CUDA does not allow. Start it with spawn, or exec");
}

std::string device_name(int device) { return device == kHost ? "cpu" : format("cuda:{}", device); }

}  // namespace kiln
