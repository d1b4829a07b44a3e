// What the C API's opaque types hold, and the checks that its functions share.
#pragma once

#include <tensorkiln/tensorkiln.h>

#include <atomic>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "api/descriptions.h"
#include "api/forks.h"
#include "base/cancellation.h"
#include "base/error.h"
#include "compiler/engine.h"

struct kiln_engine {
  explicit kiln_engine(std::unique_ptr<kiln::Engine> built) : engine(std::move(built)), descriptions(*engine) {}
  int device() const { return engine->backend()->device(); }

  std::shared_ptr<kiln::Engine> engine;
  mutable kiln::Descriptions descriptions;
};

struct kiln_tensor {
  int device() const { return tensor.device(); }

  kiln::Tensor tensor;
  std::shared_ptr<kiln::Backend> backend;  ///< Null on the host.
  void* stream = nullptr;
  bool may_be_pending = false;  ///< Whether the run that writes it was not waited for.
  std::atomic<bool> used_on_streams = false;
  std::atomic<bool> used_on_other_streams = false;
};

namespace kiln {

/// For a handler: notes the current exception's message, and gives its status.
kiln_status report_exception() noexcept;

EngineOptions to_options(const kiln_options* given);
Sample to_sample(const kiln_sample& given);
Argument to_argument(const kiln_array& array);
std::function<bool()> to_question(kiln_cancellation cancellation);
/// The result points into `arguments`.
Request to_request(const kiln_request& given, std::vector<Argument>& arguments);
/// Fills `results` with a handle for each tensor, or with none. It may be null.
void hand_out(std::vector<Tensor> tensors, const Engine& engine, void* stream, bool may_be_pending,
              kiln_tensor** results);

/// No exception crosses the C API.
template <typename Work>
kiln_status guarded(const Work& work) noexcept {
  const CallInProgress call;
  try {
    if (was_forked_during_call()) {
      fail(
          "this process was forked during a call of tensorkiln's, whose locks it may have copied. Fork while no thread "
          "is in one, or start it with spawn");
    }
    work();
    return KILN_OK;
  } catch (...) {
    return report_exception();
  }
}

template <typename T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("`{}` is NULL", name);
  return pointer;
}

template <typename T>
std::span<T> required_list(T* items, size_t count, std::string_view name) {
  return {count == 0 ? items : required(items, name), count};
}

}  // namespace kiln
