#pragma once

#include <memory>
#include <vector>

#include "arrays.h"

namespace kiln::python {

/// The C API's options, from what `tensorkiln._options.to_native` gives. Made and destroyed under the GIL.
class PythonOptions {
 public:
  explicit PythonOptions(nb::dict keywords);

  const Options& get() const { return options_; }
  /// What the engine's allocator calls. It must outlive the engine.
  nb::object allocator() const { return nb::borrow(static_cast<PyObject*>(options_.allocator.user)); }

 private:
  template <typename T>
  T value(const char* name) const {
    return keywords_.contains(name) ? nb::cast<T>(keywords_[name]) : T();
  }
  template <typename T>
  const T& keep(T held) {
    return *static_cast<const T*>(kept_.emplace_back(std::make_shared<T>(std::move(held))).get());
  }
  /// Null if the option is not given.
  const char* text(const char* name) const;
  void read_profiles();
  void read_samples();
  void read_shapes();
  void read_pins();
  static int32_t next_sample(void* user, kiln_sample* sample);

  nb::dict keywords_;
  std::vector<std::shared_ptr<void>> kept_;  ///< What `options_` points into.
  Options options_{};
  std::optional<Arguments> streamed_;  ///< The latest sample of the stream.
};

}  // namespace kiln::python
