#include "cuda/jit.h"

#include <nvrtc.h>

#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "cuda/dynamic_library.h"

namespace kiln::cuda {
namespace {

const DynamicLibrary& nvrtc_library() {
  static const DynamicLibrary library("libnvrtc.so.13", kInstallAdvice);
  return library;
}

#define NVRTC(function) KILN_DYNAMIC(nvrtc_library(), function)

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail("NVRTC: {}", NVRTC(nvrtcGetErrorString)(result));
}

/// Reads one of the texts that NVRTC gives as a size and then as contents.
template <typename GetSize, typename GetText>
std::string read(nvrtcProgram program, GetSize get_size, GetText get_text) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string text(size, '\0');
  check(get_text(program, text.data()));
  return text;
}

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
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedHeader& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "step.cu", static_cast<int>(names.size()), texts.data(),
                                  names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, NVRTC(nvrtcDestroyProgram));

  const std::vector<std::string> options = options_for(architecture);
  std::vector<const char*> flags;
  flags.reserve(options.size());
  for (const std::string& option : options) flags.push_back(option.c_str());
  if (NVRTC(nvrtcCompileProgram)(program, static_cast<int>(flags.size()), flags.data()) != NVRTC_SUCCESS) {
    fail("a generated kernel does not compile. Please report this:\n{}",
         read(program, NVRTC(nvrtcGetProgramLogSize), NVRTC(nvrtcGetProgramLog)).c_str());
  }
  return read(program, NVRTC(nvrtcGetCUBINSize), NVRTC(nvrtcGetCUBIN));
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
  check(NVRTC(nvrtcVersion)(&major, &minor));
  return format("{}.{}", major, minor);
}

}  // namespace kiln::cuda
