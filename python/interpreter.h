// Crossing between Python and the library: the GIL, exceptions of callbacks, and the interpreter's exit.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <tensorkiln/tensorkiln.hpp>
#include <type_traits>

namespace kiln::python {

namespace nb = nanobind;

/// Stops this thread for good.
[[noreturn]] void park();

/// Before 3.14, an exiting interpreter ends each daemon thread that asks for the GIL by unwinding its stack, which
/// aborts the process at our first `noexcept`. So whatever may ask runs in here, where the thread is parked instead.
template <typename Work>
[[gnu::noinline]] auto or_park(const Work& work) {
  struct Guard {
    int exceptions = std::uncaught_exceptions();
    bool has_returned = false;
    ~Guard() {
      if (!has_returned && std::uncaught_exceptions() == exceptions) park();
    }
  } guard;
  auto result = work();
  guard.has_returned = true;
  return result;
}

/// Calls Python code.
template <typename... Arguments>
nb::object call(nb::handle function, Arguments&&... arguments) {
  return or_park([&] { return function(std::forward<Arguments>(arguments)...); });
}

/// Holds the GIL for a callback, in any thread.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// Lets go of the GIL for a call into the library.
class Unlocked {
 public:
  explicit Unlocked(std::exception_ptr& deferred);
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  std::exception_ptr* outer_;
  PyThreadState* state_;
};

/// For a callback's handler, since no exception may enter the library. It keeps the current one for `unlocked` to
/// raise, and cancels the call meanwhile. False if this thread is in no such call.
bool defer_exception();

/// Calls `work` without the GIL, and raises what a callback or a signal's handler raised meanwhile.
template <typename Work>
auto unlocked(const Work& work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    unlocked([&] { return work(), true; });
  } else {
    std::exception_ptr deferred;
    try {
      auto result = (Unlocked(deferred), work());
      if (!deferred) return result;
    } catch (const Error&) {
      if (!deferred) throw;
    }
    std::rethrow_exception(deferred);
  }
}

/// Lets a signal such as Ctrl-C, or a `threading.Event` that outlasts the call, stop the work of `unlocked`.
kiln_cancellation interruption(nb::handle event = nb::none());

/// Has the process's exit wait for the calls of daemon threads, which use objects that it destroys.
void guard_exit();

}  // namespace kiln::python
