#include "cuda/dynamic_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace kiln::cuda {

DynamicLibrary::DynamicLibrary(const std::string& name, const std::string& advice)
    : name_(name), handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("{}. {}", dlerror(), advice);
}

void* DynamicLibrary::address(const char* symbol) const {
  void* found = dlsym(handle_, symbol);
  if (found == nullptr) fail("{} is too old: it lacks {}", name_, symbol);
  return found;
}

}  // namespace kiln::cuda
