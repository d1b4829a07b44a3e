// The C++20 API of tensorkiln: ownership and exceptions over the C API, whose comments are the reference.
#pragma once

#include <tensorkiln/tensorkiln.h>

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

// The inline namespace keeps these names apart from the library's own.
namespace kiln {
inline namespace v1 {

using Array = kiln_array;
using Options = kiln_options;
using Port = kiln_port;
using Step = kiln_step;
using StepCost = kiln_step_cost;

class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, kiln_status status = KILN_FAILED)
      : runtime_error(message), status_(status) {}
  kiln_status status() const { return status_; }

 private:
  kiln_status status_;
};

inline void check(kiln_status status) {
  if (status != KILN_OK) throw Error(kiln_last_error(), status);
}

inline std::string describe_device(const std::string& device) {
  const char* description = nullptr;
  check(kiln_describe_device(device.c_str(), &description));
  return description;
}

/// A view of the caller's memory, which with `name` and `shape` must outlast its use. Inputs are never written.
inline Array array(const char* name, const void* data, kiln_dtype dtype, std::span<const int64_t> shape,
                   int32_t location = KILN_HOST) {
  return {name, const_cast<void*>(data), dtype, shape.size(), shape.data(), location};
}

inline size_t element_count(const Array& array) {
  size_t count = 1;
  for (const int64_t size : std::span(array.shape, array.rank)) count *= static_cast<size_t>(size);
  return count;
}

class Tensor {
 public:
  explicit Tensor(kiln_tensor* owned) : handle_(owned, kiln_tensor_free) {}

  /// With a name, it can be the input of a run.
  Array array(const char* name = nullptr) const {
    Array view = kiln_tensor_array(handle_.get());
    view.name = name;
    return view;
  }
  kiln_dtype dtype() const { return array().dtype; }
  std::span<const int64_t> shape() const { return {array().shape, array().rank}; }
  /// The elements where they lie, on the host or the GPU. `T` must match `dtype()`.
  template <typename T>
  std::span<T> elements() const {
    return {static_cast<T*>(array().data), element_count(array())};
  }
  void download(void* destination) const { check(kiln_tensor_download(handle_.get(), destination)); }
  void use_on_stream(void* stream) { kiln_tensor_use_on_stream(handle_.get(), stream); }

 private:
  std::unique_ptr<kiln_tensor, void (*)(kiln_tensor*)> handle_;
};

namespace detail {

/// Calls `fill` with room for `count` tensors, and owns them.
template <typename Fill>
std::vector<Tensor> take_tensors(size_t count, const Fill& fill) {
  std::vector<kiln_tensor*> results(count);
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  check(fill(results.data()));
  for (kiln_tensor* result : results) tensors.emplace_back(result);
  return tensors;
}

}  // namespace detail

/// For one thread at a time.
class Context {
 public:
  /// Gives memory for the array that it is shown, or null. It must not throw.
  using OutputAllocator = std::function<void*(const Array& wanted)>;

  Context(kiln_context* owned, size_t output_count) : handle_(owned, kiln_context_free), output_count_(output_count) {}

  void set_input_shape(const char* name, std::span<const int64_t> shape) {
    check(kiln_context_set_input_shape(handle_.get(), name, shape.size(), shape.data()));
  }
  void bind_input(const Array& array) { check(kiln_context_bind_input(handle_.get(), &array)); }
  void bind_output(const Array& array) { check(kiln_context_bind_output(handle_.get(), &array)); }
  void set_output_allocator(OutputAllocator allocate) {
    allocate_ = std::make_unique<OutputAllocator>(std::move(allocate));
    const kiln_output_allocator call = [](void* user, const Array* wanted) {
      return (*static_cast<OutputAllocator*>(user))(*wanted);
    };
    check(kiln_context_set_output_allocator(handle_.get(), *allocate_ ? call : nullptr, allocate_.get()));
  }

  void set_cancellation(kiln_cancellation cancellation) {
    check(kiln_context_set_cancellation(handle_.get(), cancellation));
  }

  std::vector<int64_t> output_shape(const char* name) {
    size_t rank = 0;
    const int64_t* shape = nullptr;
    check(kiln_context_output_shape(handle_.get(), name, &rank, &shape));
    return {shape, shape + rank};
  }
  int64_t output_room(const char* name) {
    int64_t elements = 0;
    check(kiln_context_output_room(handle_.get(), name, &elements));
    return elements;
  }

  void enqueue(void* stream = nullptr) { check(kiln_context_enqueue(handle_.get(), stream)); }
  std::vector<Tensor> submit(const std::vector<Array>& inputs, const std::vector<Array>& outputs = {},
                             void* stream = nullptr) {
    const kiln_request request{inputs.data(), inputs.size(), outputs.data(), outputs.size(), stream, {}};
    return detail::take_tensors(output_count_,
                                [&](auto results) { return kiln_context_submit(handle_.get(), &request, results); });
  }
  void wait() { check(kiln_context_wait(handle_.get())); }

 private:
  std::unique_ptr<OutputAllocator> allocate_;
  std::unique_ptr<kiln_context, void (*)(kiln_context*)> handle_;
  size_t output_count_;
};

struct Verdict {
  bool passed;
  std::string report;
};

/// Every method is thread-safe.
class Engine {
 public:
  static Engine compile(const std::string& path, const Options& options = {}) { return {kiln_compile, path, options}; }
  static Engine load(const std::string& path, const Options& options = {}) { return {kiln_load, path, options}; }

  void save(const std::string& path) const { check(kiln_engine_save(handle_.get(), path.c_str())); }

  void refit(const std::vector<Array>& weights) {
    check(kiln_engine_refit(handle_.get(), weights.data(), weights.size()));
  }
  void refit_from(const std::string& path) { check(kiln_engine_refit_from(handle_.get(), path.c_str())); }

  std::string device() const { return info().device; }
  std::string precision() const { return info().precision; }
  std::string precision_report() const { return info().precision_report; }
  std::span<const Port> inputs() const { return {info().inputs, info().input_count}; }
  std::span<const Port> outputs() const { return {info().outputs, info().output_count}; }
  std::span<const Port> weights() const {
    const Port* weights = nullptr;
    size_t count = 0;
    check(kiln_engine_weights(handle_.get(), &weights, &count));
    return {weights, count};
  }
  std::span<const Step> steps() const { return {info().steps, info().step_count}; }
  std::string graph(bool lowered = false) const {
    const char* text = nullptr;
    check(kiln_engine_graph(handle_.get(), lowered ? 1 : 0, &text));
    return text;
  }

  /// A tensor for each of `outputs()`.
  std::vector<Tensor> run(const std::vector<Array>& inputs, const std::vector<Array>& outputs = {},
                          void* stream = nullptr, kiln_cancellation cancellation = {}) const {
    const kiln_request request{inputs.data(), inputs.size(), outputs.data(), outputs.size(), stream, cancellation};
    return detail::take_tensors(info().output_count,
                                [&](auto results) { return kiln_engine_run(handle_.get(), &request, results); });
  }

  /// A cost for each of `steps()`.
  std::vector<StepCost> profile(const std::vector<Array>& inputs, void* stream = nullptr,
                                kiln_cancellation cancellation = {}) const {
    const kiln_request request{inputs.data(), inputs.size(), nullptr, 0, stream, cancellation};
    std::vector<StepCost> costs(info().step_count);
    check(kiln_engine_profile(handle_.get(), &request, costs.data()));
    return costs;
  }

  std::string report(const std::vector<Array>& inputs, const char* model = nullptr) const {
    const kiln_request request{inputs.data(), inputs.size(), nullptr, 0, nullptr, {}};
    const char* json = nullptr;
    check(kiln_engine_report(handle_.get(), &request, model, &json));
    return json;
  }

  /// In bytes.
  int64_t memory(const std::vector<Array>& inputs) const {
    const kiln_request request{inputs.data(), inputs.size(), nullptr, 0, nullptr, {}};
    int64_t bytes = 0;
    check(kiln_engine_memory(handle_.get(), &request, &bytes));
    return bytes;
  }

  Verdict verify(const std::vector<Array>& inputs, double tolerance = 0, kiln_cancellation cancellation = {}) const {
    const kiln_request request{inputs.data(), inputs.size(), nullptr, 0, nullptr, cancellation};
    int32_t passed = 0;
    const char* report = nullptr;
    check(kiln_engine_verify(handle_.get(), &request, tolerance, &passed, &report));
    return {passed != 0, report};
  }

  Context context() const {
    kiln_context* context = nullptr;
    check(kiln_context_create(handle_.get(), &context));
    return {context, info().output_count};
  }

  Tensor upload(const Array& array) const {
    kiln_tensor* tensor = nullptr;
    check(kiln_engine_upload(handle_.get(), &array, &tensor));
    return Tensor(tensor);
  }

 private:
  Engine(decltype(&kiln_compile) build, const std::string& path, const Options& options) {
    kiln_engine* engine = nullptr;
    check(build(path.c_str(), &options, &engine));
    handle_.reset(engine);
  }
  const kiln_engine_info& info() const { return *kiln_engine_describe(handle_.get()); }

  std::unique_ptr<kiln_engine, void (*)(kiln_engine*)> handle_{nullptr, kiln_engine_free};
};

}  // namespace v1
}  // namespace kiln
