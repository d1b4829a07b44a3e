// A custom operator: y[..., i] = x[..., i + lag] - x[..., i], for float32.
//
//   nvcc -shared -Xcompiler -fPIC -I include differences.cu -o differences.so
//   g++ -x c++ -shared -fPIC -I include differences.cu -o differences.so        # with no CUDA entry point
//   tensorkiln run model.onnx --operators differences.so -i x.npy
#include <tensorkiln/operator.h>

#include <algorithm>
#include <string_view>

namespace {

int64_t lag_of(const kiln_call& call) {
  for (size_t index = 0; index < call.attribute_count; ++index) {
    const kiln_array& attribute = call.attributes[index];
    if (attribute.name == std::string_view("lag") && attribute.dtype == KILN_INT64 && attribute.rank == 0) {
      return *static_cast<const int64_t*>(attribute.data);
    }
  }
  return 1;
}

const char* infer(void* /*user*/, const kiln_call* call, kiln_type* outputs) {
  if (call->input_count != 1 || call->output_count != 1) return "it has one input and one output";
  const kiln_array& x = call->inputs[0];
  if (x.dtype != KILN_FLOAT32 || x.rank == 0 || x.rank > KILN_MOST_AXES) return "it takes an array of float32";
  const int64_t lag = lag_of(*call);
  if (lag < 0 || lag > x.shape[x.rank - 1]) return "the lag must lie within the last axis";
  outputs[0].dtype = x.dtype;
  outputs[0].rank = x.rank;
  std::copy_n(x.shape, x.rank, outputs[0].shape);
  outputs[0].shape[x.rank - 1] -= lag;
  return nullptr;
}

struct Problem {
  explicit Problem(const kiln_call& call)
      : x(static_cast<const float*>(call.inputs[0].data)), y(static_cast<float*>(call.outputs[0].data)), lag(lag_of(call)) {
    for (size_t axis = 0; axis < call.outputs[0].rank; ++axis) count *= width = call.outputs[0].shape[axis];
  }

  const float* x;
  float* y;
  int64_t lag;
  int64_t width = 1;
  int64_t count = 1;
};

const char* on_cpu(void* /*user*/, const kiln_call* call) {
  const auto [x, y, lag, width, count] = Problem(*call);
  for (int64_t index = 0; index < count; ++index) {
    const float* first = x + index + index / width * lag;
    y[index] = first[lag] - first[0];
  }
  return nullptr;
}

#ifdef __CUDACC__
__global__ void subtract(Problem problem) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= problem.count) return;
  const float* first = problem.x + index + index / problem.width * problem.lag;
  problem.y[index] = first[problem.lag] - first[0];
}

const char* on_cuda(void* /*user*/, const kiln_call* call) {
  const Problem problem(*call);
  if (problem.count == 0) return nullptr;
  cudaSetDevice(call->inputs[0].location - KILN_CUDA);
  subtract<<<(problem.count + 255) / 256, 256, 0, static_cast<cudaStream_t>(call->stream)>>>(problem);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
#else
constexpr decltype(&on_cpu) on_cuda = nullptr;
#endif

}  // namespace

const kiln_operator* kiln_operators() {
  static const kiln_operator operators[] = {{"com.example.Differences", infer, on_cpu, on_cuda, nullptr}, {}};
  return operators;
}
