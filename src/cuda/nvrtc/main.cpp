// tensorkiln-nvrtc LIBRARY BUILTINS [OPTION...] compiles the CUDA source on its input into a cubin on its output.
// NVRTC's front end holds a lock of the whole process, so that threads gain three times at most, and processes scale.
#include <nvrtc.h>

#include <iostream>
#include <iterator>
#include <vector>

#include "base/error.h"
#include "cuda/dynamic_library.h"
#include "cuda/embedded_headers.h"

namespace kiln::cuda {
namespace {

#define NVRTC(function) nvrtc.find<decltype(function)>(#function)

std::string compile(const DynamicLibrary& nvrtc, const std::string& source, std::span<const char* const> options) {
  const auto check = [&](nvrtcResult result) {
    if (result != NVRTC_SUCCESS) fail("NVRTC: {}", NVRTC(nvrtcGetErrorString)(result));
  };
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedHeader& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "step.cu", static_cast<int>(names.size()), texts.data(),
                                  names.data()));
  const auto read = [&](auto get_size, auto get_text) {
    size_t size = 0;
    check(get_size(program, &size));
    std::string text(size, '\0');
    check(get_text(program, text.data()));
    return text;
  };
  if (NVRTC(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    fail("a generated kernel does not compile. Please report this:\n{}",
         read(NVRTC(nvrtcGetProgramLogSize), NVRTC(nvrtcGetProgramLog)).c_str());
  }
  return read(NVRTC(nvrtcGetCUBINSize), NVRTC(nvrtcGetCUBIN));
}

}  // namespace
}  // namespace kiln::cuda

int main(int count, char** arguments) try {
  using namespace kiln::cuda;
  if (count < 3) kiln::fail("usage: tensorkiln-nvrtc LIBRARY BUILTINS [OPTION...] < SOURCE > CUBIN");
  const DynamicLibrary nvrtc(arguments[1], kInstallAdvice), builtins(arguments[2], kInstallAdvice);
  const std::string source(std::istreambuf_iterator(std::cin), {});
  return std::cout << compile(nvrtc, source, {arguments + 3, arguments + count}) << std::flush ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what();
  return 1;
}
