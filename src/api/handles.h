// What the C API's opaque types hold, and the checks that its functions share.
#pragma once

#include <tensorkiln/tensorkiln.h>

#include <atomic>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "api/descriptions.h"
#include "base/error.h"
#include "compiler/engine.h"
#include "stages/cancelled.h"

struct kiln_engine {
  explicit kiln_engine(std::unique_ptr<kiln::Engine> built) : engine(std::move(built)), descriptions(*engine) {}

  std::shared_ptr<kiln::Engine> engine;
  mutable kiln::Descriptions descriptions;
};

struct kiln_tensor {
  kiln::Tensor tensor;
  std::shared_ptr<kiln::Backend> backend;  ///< Null on the host.
  void* stream = nullptr;
  bool may_be_pending = false;  ///< Whether the run that writes it was not waited for.
  std::atomic<bool> used_on_streams = false;
  std::atomic<bool> used_on_other_streams = false;
};

namespace kiln {

void set_last_error(const char* message) noexcept;

EngineOptions to_options(const kiln_options* given);
Sample to_sample(const kiln_sample& given);
Argument to_argument(const kiln_array& array);
std::function<bool()> to_question(kiln_cancellation cancellation);
/// The result points into `arguments`.
Request to_request(const kiln_request& given, std::vector<Argument>& arguments);
kiln_tensor* hand_out(Tensor tensor, const Engine& engine, void* stream);

/// No exception crosses the C API.
template <typename Work>
kiln_status guarded(const Work& work) noexcept {
  try {
    work();
    return KILN_OK;
  } catch (const std::bad_alloc&) {
    set_last_error("out of host memory");
  } catch (const OutOfMemory& error) {
    set_last_error(error.what());
    return KILN_OUT_OF_MEMORY;
  } catch (const Cancelled& error) {
    set_last_error(error.what());
    return KILN_CANCELLED;
  } catch (const Overflow& error) {
    set_last_error(error.what());
    return KILN_OVERFLOW;
  } catch (const std::exception& error) {
    set_last_error(error.what());
  }
  return KILN_FAILED;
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
