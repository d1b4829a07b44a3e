// The op TensorkilnEngine. Its kernel is TensorFlow's for the CPU and takes host tensors, while the engine inside may
// run on a GPU. Loading this library registers it.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <tensorkiln/tensorkiln.hpp>

#include "tensorflow_op/c_api.h"

namespace kiln::tensorflow_op {
namespace {

constexpr const char* kOp = "TensorkilnEngine";
constexpr int kAborted = 10;
constexpr int kMostWarnings = 5;
/// TensorFlow's number for each kiln_dtype.
constexpr std::array kTypes{10, 6, 5, 3, 9, 4, 17, 22, 23, 19, 14, 1, 2};

const Api& tf() {
  static const Api api;
  return api;
}

using OwnedTensor = std::unique_ptr<TfTensor, void (*)(TfTensor*)>;
using OwnedStatus = std::unique_ptr<Status, void (*)(Status*)>;

OwnedTensor own(TfTensor* tensor) { return {tensor, tf().DeleteTensor}; }
OwnedStatus new_status() { return {tf().NewStatus(), tf().DeleteStatus}; }

/// Calls a function whose last parameter is a status, and throws if that fails.
template <typename Function, typename... Arguments>
void call(Function function, Arguments... arguments) {
  const OwnedStatus status = new_status();
  function(arguments..., status.get());
  if (tf().GetCode(status.get()) != 0) throw Error(tf().Message(status.get()));
}

OwnedStatus failure(const std::string& message) {
  OwnedStatus status = new_status();
  tf().SetStatus(status.get(), kAborted, message.c_str());
  return status;
}

void say(const std::string& message) { std::fprintf(stderr, "tensorkiln: %s\n", message.c_str()); }

void log(void* /*user*/, kiln_severity severity, const char* message) {
  const char* const level = std::getenv("TF_CPP_MIN_LOG_LEVEL");
  const bool shows_all = level == nullptr || std::string_view(level) == "0";
  if (severity >= (shows_all ? KILN_INFO : KILN_WARNING)) say(message);
}

bool is_fallback_forbidden() {
  const char* const setting = std::getenv("TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION");
  return setting != nullptr && (std::string_view(setting) == "0" || strcasecmp(setting, "false") == 0);
}

OwnedTensor input(KernelContext* context, int index) {
  TfTensor* tensor = nullptr;
  call(tf().GetInput, context, index, &tensor);
  return own(tensor);
}

/// TensorFlow takes the elements where they lie.
void set_output(KernelContext* context, int index, Tensor result) {
  const Array array = result.array();
  const int type = kTypes.at(array.dtype);
  if (type != tf().ExpectedOutputDataType(context, index))
    throw Error("the engine's outputs are not those of this node");
  const auto release = [](void* /*data*/, size_t /*bytes*/, void* owner) { delete static_cast<Tensor*>(owner); };
  const OwnedTensor tensor =
      own(tf().NewTensor(type, array.shape, static_cast<int>(array.rank), array.data,
                         element_count(array) * kiln_dtype_size(array.dtype), release, new Tensor(std::move(result))));
  call(tf().SetOutput, context, index, tensor.get());
}

OwnedTensor allocate_output(KernelContext* context, int index, std::span<const int64_t> shape, size_t bytes) {
  TfTensor* tensor = nullptr;
  call([&](Status* status) {
    tensor = tf().AllocateOutput(context, index, tf().ExpectedOutputDataType(context, index), shape.data(),
                                 static_cast<int>(shape.size()), bytes, status);
  });
  return own(tensor);
}

class Kernel {
 public:
  explicit Kernel(Construction* node) {
    const Text name = tf().OpKernelConstruction_GetName(node);
    name_.assign(name.data, name.size);
    int32_t list_size = 0, length = 0;
    call(tf().OpKernelConstruction_GetAttrSize, node, "device", &list_size, &length);
    device_.resize(length);
    call(tf().OpKernelConstruction_GetAttrString, node, "device", device_.data(), device_.size());
    call(tf().OpKernelConstruction_GetAttrInt32, node, "threads", &threads_);
    call(tf().OpKernelConstruction_GetAttrBool, node, "has_fallback", &has_fallback_);
  }

  /// The last output says whether the engine ran. If not, the others are empty and the graph takes its fallback.
  void compute(KernelContext* context) {
    const int count = tf().NumOutputs(context) - 1;
    std::vector<Tensor> results;
    bool has_run = true;
    try {
      results = run(context);
      if (std::ssize(results) != count) throw Error("the engine's outputs are not those of this node");
    } catch (const Error& error) {
      if (has_fallback_ == 0 || is_fallback_forbidden()) throw Error(name_ + ": " + error.what());
      if (failures_++ < kMostWarnings) say(name_ + " falls back to TensorFlow: " + error.what());
      has_run = false;
    }
    for (int index = 0; index < count; ++index) {
      if (has_run) {
        set_output(context, index, std::move(results[index]));
      } else {
        allocate_output(context, index, std::array<int64_t, 1>{0}, 0);
      }
    }
    *static_cast<bool*>(tf().TensorData(allocate_output(context, count, {}, sizeof(bool)).get())) = has_run;
  }

 private:
  /// The path is known only once the graph runs. A file that fails to load is not tried again.
  const Engine& engine(KernelContext* context) {
    std::call_once(loaded_, [&] {
      try {
        const OwnedTensor path = input(context, 0);
        if (tf().NumDims(path.get()) != 0) throw Error("the path of its engine must be a scalar");
        const Options options{.device = device_.c_str(), .threads = threads_, .log = log};
        engine_ = Engine::load(read_string(tf().TensorData(path.get())), options);
      } catch (const Error& error) {
        load_error_ = error.what();
      }
    });
    if (!engine_) throw Error(load_error_);
    return *engine_;
  }

  std::vector<Tensor> run(KernelContext* context) {
    const int count = tf().NumInputs(context) - 1;
    std::vector<OwnedTensor> tensors;
    std::vector<std::vector<int64_t>> shapes(count);
    std::vector<Array> arrays;
    for (int index = 0; index < count; ++index) {
      const TfTensor* tensor = tensors.emplace_back(input(context, index + 1)).get();
      for (int axis = 0; axis < tf().NumDims(tensor); ++axis) shapes[index].push_back(tf().Dim(tensor, axis));
      const auto* type = std::ranges::find(kTypes, tf().TensorType(tensor));
      if (type == kTypes.end()) throw Error("an engine takes only numbers and booleans");
      arrays.push_back(
          array(nullptr, tf().TensorData(tensor), static_cast<kiln_dtype>(type - kTypes.begin()), shapes[index]));
    }
    return engine(context).run(arrays);
  }

  std::string name_;
  std::string device_;
  int32_t threads_ = 0;
  unsigned char has_fallback_ = 0;
  std::once_flag loaded_;
  std::optional<Engine> engine_;
  std::string load_error_;
  std::atomic<int64_t> failures_ = 0;
};

void* create(Construction* node) try { return new Kernel(node); } catch (const std::exception& error) {
  tf().OpKernelConstruction_Failure(node, failure(error.what()).get());
  return nullptr;
}

void compute(void* kernel, KernelContext* context) try {
  static_cast<Kernel*>(kernel)->compute(context);
} catch (const std::exception& error) {
  tf().OpKernelContext_Failure(context, failure(error.what()).get());
}

void destroy(void* kernel) { delete static_cast<Kernel*>(kernel); }

[[gnu::constructor]] void register_op() try {
  OpBuilder* const op = tf().NewOpDefinitionBuilder(kOp);
  for (const char* input : {"path: string", "inputs: Tin"}) tf().OpDefinitionBuilderAddInput(op, input);
  for (const char* output : {"outputs: Tout", "has_run: bool"}) tf().OpDefinitionBuilderAddOutput(op, output);
  for (const char* attribute : {"Tin: list(type) >= 0", "Tout: list(type)", "device: string = 'auto'",
                                "threads: int = 0", "has_fallback: bool = false"}) {
    tf().OpDefinitionBuilderAddAttr(op, attribute);
  }
  tf().OpDefinitionBuilderSetIsStateful(op, true);  // A session then keeps one kernel, whatever it is asked to fetch.
  tf().OpDefinitionBuilderSetShapeInferenceFunction(op, tf().ShapeInferenceContextSetUnknownShape);
  call(tf().RegisterOpDefinition, op);
  call(tf().RegisterKernelBuilder, kOp, tf().NewKernelBuilder(kOp, "CPU", create, compute, destroy));
} catch (const std::exception& error) {
  say(std::string(kOp) + " is not registered: " + error.what());
}

}  // namespace
}  // namespace kiln::tensorflow_op
