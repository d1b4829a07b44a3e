#pragma once

#include <string>

namespace kiln::cuda {

/// One of NVIDIA's libraries, found by the loader's rules, which include NVIDIA's wheels and the toolkit. Never closed.
class DynamicLibrary {
 public:
  /// Fails with `advice` if it cannot be loaded.
  DynamicLibrary(const std::string& name, const std::string& advice);

  template <typename Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address(symbol));
  }
  const std::string& path() const { return path_; }

 private:
  void* address(const char* symbol) const;

  void* handle_;
  std::string path_;
};

inline constexpr const char* kInstallAdvice =
    "Install the CUDA 13 toolkit and cuDNN 9, or run: pip install 'tensorkiln[cuda]'";

}  // namespace kiln::cuda

#define KILN_QUOTE(text) #text
/// Calls `function` in `library`, looking it up once. The vendor's macros that pick a versioned name apply.
#define KILN_DYNAMIC(library, function)                                                  \
  ([] {                                                                                  \
    static auto* const found = (library).find<decltype(function)>(KILN_QUOTE(function)); \
    return found;                                                                        \
  }())
