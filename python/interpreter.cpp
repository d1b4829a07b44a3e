#include "interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace kiln::python {
namespace {

/// Of this thread's innermost call into the library, or null.
thread_local std::exception_ptr* deferred_exception = nullptr;

/// Those that are in a call, and not parked.
std::atomic<int> working_threads = 0;

int32_t is_interrupted(void* event) noexcept {
  if (deferred_exception != nullptr && *deferred_exception) return 1;
  const Locked locked;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return event != Py_None && nb::bool_(call(nb::getattr(static_cast<PyObject*>(event), "is_set"))) ? 1 : 0;
  } catch (...) {
    defer_exception();
    return 1;
  }
}

/// Loops and builds park when they next ask about signals. A thread may be waiting for one that has, hence the bound.
void wait_for_working_threads() {
  constexpr int kMostMilliseconds = 10'000;
  for (int waited = 0; working_threads > 0 && waited < kMostMilliseconds; ++waited)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

void park() {
  if (deferred_exception != nullptr) --working_threads;
  for (;;) pause();
}

Locked::Locked() {
  if (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr) park();
  state_ = or_park(PyGILState_Ensure);
}

Unlocked::Unlocked(std::exception_ptr& deferred) : outer_(std::exchange(deferred_exception, &deferred)) {
  if (outer_ == nullptr) ++working_threads;
  state_ = PyEval_SaveThread();
}

Unlocked::~Unlocked() {
  deferred_exception = outer_;
  if (outer_ == nullptr) --working_threads;
  or_park([&] { return PyEval_RestoreThread(state_), true; });
}

bool defer_exception() {
  if (deferred_exception != nullptr && !*deferred_exception) *deferred_exception = std::current_exception();
  return deferred_exception != nullptr;
}

kiln_cancellation interruption(nb::handle event) { return {is_interrupted, event.ptr()}; }

void guard_exit() {
  Py_AtExit(wait_for_working_threads);
  pthread_atfork(nullptr, nullptr, [] { working_threads = deferred_exception != nullptr ? 1 : 0; });
}

}  // namespace kiln::python
