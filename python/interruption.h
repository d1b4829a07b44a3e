#pragma once

#include <exception>
#include <utility>

#include "arrays.h"

namespace kiln::python {

/// Lets a signal such as Ctrl-C, or a `threading.Event`, stop a model's loop.
class Interruption {
 public:
  explicit Interruption(nb::handle event = nb::none()) : event_(event) {}

  kiln_cancellation cancellation() { return {is_cancelled, this}; }

  /// Calls `run` without the GIL, and raises whatever a signal's handler raised meanwhile.
  template <typename Run>
  auto guard(const Run& run) try {
    return unlocked(run);
  } catch (const Error&) {
    if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
    throw;
  }

 private:
  static int32_t is_cancelled(void* user) noexcept {
    auto& self = *static_cast<Interruption*>(user);
    const nb::gil_scoped_acquire locked;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      return !self.event_.is_none() && nb::bool_(self.event_.attr("is_set")()) ? 1 : 0;
    } catch (...) {
      self.raised_ = std::current_exception();
      return 1;
    }
  }

  nb::handle event_;
  std::exception_ptr raised_;
};

}  // namespace kiln::python
