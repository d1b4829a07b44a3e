// The C API's arrays and runs.
#include <algorithm>
#include <array>

#include "api/handles.h"
#include "compiler/verification.h"

namespace kiln {
namespace {

// kiln_dtype and DType are in the same order.
static_assert(static_cast<int>(DType::U8) == KILN_UINT8 && static_cast<int>(DType::F16) == KILN_FLOAT16 &&
              static_cast<int>(DType::F64) == KILN_FLOAT64);
static_assert(KILN_HOST - KILN_CUDA == kHost);

constexpr std::array kDtypeNames{"bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
                                 "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};

bool is_dtype(kiln_dtype dtype) { return static_cast<size_t>(dtype) < kDtypeNames.size(); }

}  // namespace

Argument to_argument(const kiln_array& array) {
  if (!is_dtype(array.dtype)) fail("{} is not a kiln_dtype", static_cast<int>(array.dtype));
  if (array.location < KILN_HOST) fail("{} is not a location. Use KILN_HOST or KILN_CUDA + n", array.location);
  return {array.name, array.data, static_cast<DType>(array.dtype), array.location - KILN_CUDA,
          required_list(array.shape, array.rank, "shape")};
}

std::function<bool()> to_question(kiln_cancellation cancellation) {
  if (cancellation.is_cancelled == nullptr) return {};
  return [cancellation] { return cancellation.is_cancelled(cancellation.user) != 0; };
}

Request to_request(const kiln_request& given, std::vector<Argument>& arguments) {
  const auto inputs = required_list(given.inputs, given.input_count, "inputs");
  const auto outputs = required_list(given.outputs, given.output_count, "outputs");
  arguments.reserve(inputs.size() + outputs.size());
  for (const auto& arrays : {inputs, outputs})
    std::ranges::transform(arrays, std::back_inserter(arguments), to_argument);
  return {std::span(arguments).first(inputs.size()), std::span(arguments).last(outputs.size()), given.stream,
          to_question(given.cancellation)};
}

void hand_out(std::vector<Tensor> tensors, const Engine& engine, void* stream, bool may_be_pending,
              kiln_tensor** results) {
  if (results == nullptr) return;
  std::vector<std::unique_ptr<kiln_tensor>> handles;
  handles.reserve(tensors.size());
  for (Tensor& tensor : tensors) {
    const bool on_host = tensor.device() == kHost;
    handles.emplace_back(
        new kiln_tensor{std::move(tensor), on_host ? nullptr : engine.backend(), stream, may_be_pending});
  }
  for (auto& handle : handles) *results++ = handle.release();
}

}  // namespace kiln

using kiln::guarded;
using kiln::required;

const char* kiln_dtype_name(kiln_dtype dtype) { return kiln::is_dtype(dtype) ? kiln::kDtypeNames[dtype] : nullptr; }

size_t kiln_dtype_size(kiln_dtype dtype) {
  return kiln::is_dtype(dtype) ? kiln::byte_size(static_cast<kiln::DType>(dtype)) : 0;
}

kiln_array kiln_tensor_array(const kiln_tensor* tensor) {
  if (tensor == nullptr) return {};
  const kiln::Tensor& held = tensor->tensor;
  return {nullptr,
          held.data(),
          static_cast<kiln_dtype>(held.dtype()),
          held.shape().size(),
          held.shape().data(),
          KILN_CUDA + held.device()};
}

kiln_status kiln_tensor_download(const kiln_tensor* tensor, void* destination) {
  return guarded([&] {
    const kiln::Tensor& held = required(tensor, "tensor")->tensor;
    if (held.byte_count() == 0) return;
    required(destination, "destination");
    if (!tensor->backend) {
      std::ranges::copy(held.bytes(), static_cast<std::byte*>(destination));
      return;
    }
    kiln::check_survived_fork(held.device());
    if (tensor->may_be_pending || tensor->used_on_streams)
      tensor->backend->synchronize();  // That work may write to it.
    tensor->backend->copy({destination, kiln::kHost}, {held.data(), held.device()}, held.byte_count());
  });
}

void kiln_tensor_use_on_stream(kiln_tensor* tensor, void* stream) {
  if (tensor == nullptr || !tensor->backend) return;
  tensor->used_on_streams = true;
  if (stream == tensor->stream) return;
  tensor->used_on_other_streams = true;
  if (tensor->may_be_pending) guarded([&] { tensor->backend->synchronize(); });
}

void kiln_tensor_free(kiln_tensor* tensor) {
  if (tensor != nullptr && tensor->used_on_other_streams) guarded([&] { tensor->backend->synchronize(); });
  kiln::release(tensor);
}

kiln_status kiln_engine_run(const kiln_engine* engine, const kiln_request* request, kiln_tensor** results) {
  return guarded([&] {
    const kiln::Engine& runner = *required(engine, "engine")->engine;
    std::vector<kiln::Argument> arguments;
    std::vector<kiln::Tensor> outputs = runner.run(kiln::to_request(*required(request, "request"), arguments));
    kiln::hand_out(std::move(outputs), runner, request->stream, false, results);
  });
}

kiln_status kiln_engine_profile(const kiln_engine* engine, const kiln_request* request, kiln_step_cost* costs) {
  return guarded([&] {
    std::vector<kiln::Argument> arguments;
    const kiln::Request asked = kiln::to_request(*required(request, "request"), arguments);
    required(engine, "engine")->engine->required_main();
    const auto variant = engine->engine->variant_for(asked);
    if (variant != engine->engine->main())
      kiln::fail(
          "these inputs take another graph than the one whose steps are listed. Compile the model with them as its "
          "sample");
    const kiln::CancellationScope cancellation(asked.is_cancelled);
    const auto found = variant->profile(asked);
    std::ranges::transform(
        found, kiln::required_list(costs, found.size(), "costs").begin(),
        [](const kiln::StepCost& cost) { return kiln_step_cost{cost.milliseconds, cost.bytes, cost.operations}; });
  });
}

kiln_status kiln_engine_memory(const kiln_engine* engine, const kiln_request* request, int64_t* bytes) {
  return guarded([&] {
    std::vector<kiln::Argument> arguments;
    const kiln::Request asked = kiln::to_request(*required(request, "request"), arguments);
    *required(bytes, "bytes") = required(engine, "engine")->engine->variant_for(asked)->working_bytes(asked);
  });
}

kiln_status kiln_engine_verify(const kiln_engine* engine, const kiln_request* request, double tolerance,
                               int32_t* passed, const char** report) {
  return guarded([&] {
    thread_local kiln::Verdict verdict;
    std::vector<kiln::Argument> arguments;
    const kiln::Request asked = kiln::to_request(*required(request, "request"), arguments);
    const kiln::CancellationScope cancellation(asked.is_cancelled);
    verdict = verify(*required(engine, "engine")->engine->variant_for(asked), asked.inputs, tolerance);
    *required(passed, "passed") = verdict.passed ? 1 : 0;
    *required(report, "report") = verdict.report.c_str();
  });
}

kiln_status kiln_engine_upload(const kiln_engine* engine, const kiln_array* array, kiln_tensor** tensor) {
  return guarded([&] {
    *required(tensor, "tensor") = nullptr;
    const kiln::Engine& owner = *required(engine, "engine")->engine;
    const kiln::Argument source = kiln::to_argument(*required(array, "array"));
    if (source.device != kiln::kHost) kiln::fail("the array to upload must be on the host");
    kiln::Backend& backend = *owner.backend();
    const int64_t bytes = kiln::element_count(source.shape) * kiln::byte_size(source.dtype);
    kiln::Tensor copy(source.dtype, {source.shape.begin(), source.shape.end()}, backend.allocate(bytes, nullptr),
                      backend.device());
    if (bytes > 0) backend.copy({copy.data(), copy.device()}, {required(source.data, "data"), kiln::kHost}, bytes);
    kiln::hand_out({std::move(copy)}, owner, nullptr, false, tensor);
  });
}
