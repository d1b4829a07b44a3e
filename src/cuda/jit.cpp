#include "cuda/jit.h"

#include <nvrtc.h>

#include <cstdlib>

#include "base/file.h"
#include "base/format.h"
#include "base/hash.h"
#include "base/subprocess.h"
#include "cuda/dynamic_library.h"
#include "cuda/embedded_headers.h"

namespace kiln::cuda {
namespace {

const DynamicLibrary& nvrtc_library() {
  static const DynamicLibrary library("libnvrtc.so.13", kInstallAdvice);
  return library;
}

/// See nvrtc/main.cpp. It lies beside the file that holds this code.
const std::string kCompiler = file_holding(&kCompiler).replace_filename("tensorkiln-nvrtc");

std::vector<std::string> options_for(const Architecture& architecture) {
  // Hopper's wgmma exists only in the variant that is tied to that one architecture.
  return {format("--gpu-architecture=sm_{}{}", architecture.capability, architecture.capability == 90 ? "a" : ""),
          "--std=c++20", "--device-as-default-execution-space", "--no-cache"};
}

}  // namespace

std::string compile_to_cubin(const std::string& source, const Architecture& architecture) {
  // NVRTC loads this by name, but has no search path that finds it among NVIDIA's wheels. This library has one.
  static const DynamicLibrary builtins("libnvrtc-builtins.so." + nvrtc_version(), kInstallAdvice);
  if (const char* folder = std::getenv("TENSORKILN_DUMP_KERNELS")) {
    write_file(format("{}/{}.cu", folder, fingerprint(source)), std::array{std::string_view(source)});
  }
  std::vector<std::string> command{kCompiler, nvrtc_library().path(), builtins.path()};
  command.append_range(options_for(architecture));
  return run_program(command, source);
}

std::string cubin_key(const std::string& source, const Architecture& architecture) {
  static const std::string environment = [] {
    std::string text = nvrtc_version();
    for (const EmbeddedHeader& header : embedded_headers()) text += header.text;
    return fingerprint(text);
  }();
  return fingerprint(environment + join(options_for(architecture)) + source);
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  KILN_DYNAMIC(nvrtc_library(), nvrtcVersion)(&major, &minor);
  return format("{}.{}", major, minor);
}

}  // namespace kiln::cuda
