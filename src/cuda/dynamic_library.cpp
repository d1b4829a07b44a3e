#include "cuda/dynamic_library.h"

#include <dlfcn.h>
#include <link.h>

#include "base/error.h"
#include "base/file.h"

namespace kiln::cuda {

DynamicLibrary::DynamicLibrary(const std::string& name, const std::string& advice)
    : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("{}. {}", dlerror(), advice);
  const link_map* entry = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&entry));
  path_ = file_holding(entry->l_ld);
}

void* DynamicLibrary::address(const char* symbol) const {
  void* found = dlsym(handle_, symbol);
  if (found == nullptr) fail("{} is too old: it lacks {}", path_, symbol);
  return found;
}

}  // namespace kiln::cuda
