// A fork copies locks but not the threads that hold them, ours and oneDNN's alike. So the child of a fork that
// interrupted a call is refused the library, rather than left to hang in it.
#pragma once

#include "compiler/devices.h"

namespace kiln {

/// Marks a call of the C API for as long as it lives.
class CallInProgress {
 public:
  CallInProgress();
  CallInProgress(const CallInProgress&) = delete;
  CallInProgress& operator=(const CallInProgress&) = delete;
  ~CallInProgress();
};

bool was_forked_during_call();

/// Deletes one of the C API's objects, unless that could wait for such a lock, or touch a parent's GPU.
template <typename T>
void release(T* object) {
  const CallInProgress call;
  if (object != nullptr && !was_forked_during_call() && survived_fork(object->device())) delete object;
}

}  // namespace kiln
