#include "cuda/libraries/cublas.h"

#include <cublasLt.h>

#include "base/error.h"
#include "cuda/libraries/libraries.h"
#include "cuda/libraries/memo.h"

namespace kiln::cuda {
namespace {

/// What NVIDIA recommends for Hopper and later.
constexpr uint64_t kMostWorkspaceBytes = 32 << 20;

const DynamicLibrary& cublas_library() {
  static const DynamicLibrary library("libcublasLt.so.13", kInstallAdvice);
  return library;
}

#define CUBLAS(function) KILN_DYNAMIC(cublas_library(), function)

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt: {}", CUBLAS(cublasLtGetStatusString)(status));
}

/// Threads may share it.
cublasLtHandle_t shared_handle() {
  const auto make = [] {
    cublasLtHandle_t handle = nullptr;
    check_cublas(CUBLAS(cublasLtCreate)(&handle));
    return own(handle, CUBLAS(cublasLtDestroy));
  };
  return Memo<cublasLtContext>::shared().get("", make).get();
}

cudaDataType_t cublas_type(DType dtype) {
  switch (dtype) {
    case DType::F16: return CUDA_R_16F;
    case DType::BF16: return CUDA_R_16BF;
    case DType::F32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

cublasLtEpilogue_t cublas_epilogue(const Ending& ending) {
  switch (ending.activation) {
    case Activation::Relu: return ending.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Activation::TanhGelu: return ending.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default: return ending.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

/// Each attribute has its own width, which the caller gives as `T`.
template <typename T, typename Setter, typename Object, typename Name>
void set(Setter setter, Object& object, Name name, std::type_identity_t<T> value) {
  check_cublas(setter(&object, name, &value, sizeof value));
}

/// cuBLASLt is column-major, so it sees each matrix as its transpose and computes result' = right' x left'.
cublasLtMatrixLayoutOpaque_t describe(const MatrixLayout& layout, DType dtype, int64_t batch, int64_t rows,
                                      int64_t columns) {
  if (layout.is_transposed) std::swap(rows, columns);
  cublasLtMatrixLayoutOpaque_t matrix;
  check_cublas(CUBLAS(cublasLtMatrixLayoutInit_internal)(&matrix, sizeof matrix, cublas_type(dtype), columns, rows,
                                                         layout.leading));
  const auto setter = CUBLAS(cublasLtMatrixLayoutSetAttribute);
  set<int32_t>(setter, matrix, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
  set<int64_t>(setter, matrix, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batch_stride);
  return matrix;
}

struct Descriptors {
  Descriptors(const Gemm& gemm, const void* bias)
      : a(describe(gemm.right, gemm.dtype, gemm.batch, gemm.depth, gemm.columns)),
        b(describe(gemm.left, gemm.dtype, gemm.batch, gemm.rows, gemm.depth)),
        d(describe(gemm.result, gemm.ending.dtype, gemm.batch, gemm.rows, gemm.columns)) {
    const bool is_double = gemm.dtype == DType::F64;
    const cublasComputeType_t single = gemm.uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check_cublas(CUBLAS(cublasLtMatmulDescInit_internal)(
        &product, sizeof product, is_double ? CUBLAS_COMPUTE_64F : single, is_double ? CUDA_R_64F : CUDA_R_32F));
    const auto setter = CUBLAS(cublasLtMatmulDescSetAttribute);
    set<int32_t>(setter, product, CUBLASLT_MATMUL_DESC_TRANSA, gemm.right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(setter, product, CUBLASLT_MATMUL_DESC_TRANSB, gemm.left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<uint32_t>(setter, product, CUBLASLT_MATMUL_DESC_EPILOGUE, cublas_epilogue(gemm.ending));
    if (gemm.ending.bias) set<const void*>(setter, product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  cublasLtMatrixLayoutOpaque_t a, b, d;
  cublasLtMatmulDescOpaque_t product{};
};

using Suggestions = std::vector<cublasLtMatmulHeuristicResult_t>;

Suggestions suggest(const Gemm& gemm) {
  cublasLtMatmulPreferenceOpaque_t preference;
  check_cublas(CUBLAS(cublasLtMatmulPreferenceInit_internal)(&preference, sizeof preference));
  const auto setter = CUBLAS(cublasLtMatmulPreferenceSetAttribute);
  set<uint64_t>(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  // The other ways to sum the parts of a split depth round them to the result's type.
  set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.right.alignment);
  set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.left.alignment);
  set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.result.alignment);
  set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.result.alignment);

  // The heuristic looks at the bias's address only for its alignment.
  alignas(kAlignment) static constexpr std::byte kAlignedBias{};
  Descriptors in(gemm, &kAlignedBias);
  Suggestions suggestions(kCublasSuggestions);
  int count = 0;
  const cublasStatus_t status =
      CUBLAS(cublasLtMatmulAlgoGetHeuristic)(shared_handle(), &in.product, &in.a, &in.b, &in.d, &in.d, &preference,
                                             kCublasSuggestions, suggestions.data(), &count);
  // It calls a combination of types and epilogue that it lacks an invalid value.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  check_cublas(status);
  suggestions.resize(count);
  std::erase_if(suggestions, [](const auto& suggestion) { return suggestion.state != CUBLAS_STATUS_SUCCESS; });
  return suggestions;
}

template <typename Scale>
void multiply(const Gemm& gemm, const cublasLtMatmulHeuristicResult_t& choice, const Addresses& at, CUstream stream) {
  Descriptors in(gemm, at[kBias]);
  const Scale alpha = 1;
  const Scale beta = gemm.ending.residual ? 1 : 0;
  check_cublas(CUBLAS(cublasLtMatmul)(shared_handle(), &in.product, &alpha, at[kSecond], &in.a, at[kFirst], &in.b,
                                      &beta, at[gemm.ending.residual ? kResidual : kResult], &in.d, at[kResult], &in.d,
                                      &choice.algo, at[kWorkspace], choice.workspaceSize, stream));
}

std::string key_of(const Gemm& gemm) {
  std::string key = format("{} {} {} {} {} {} {}", gemm.dtype, gemm.uses_tf32, gemm.batch, gemm.rows, gemm.columns,
                           gemm.depth, gemm.ending);
  for (const auto& [is_transposed, leading, batch_stride, alignment] : {gemm.left, gemm.right, gemm.result})
    key += format(" {} {} {} {}", is_transposed, leading, batch_stride, alignment);
  return key;
}

}  // namespace

size_t cublas_version() { return CUBLAS(cublasLtGetVersion)(); }

std::optional<Call> plan_gemm(const Gemm& gemm, int suggestion) {
  const auto suggestions =
      Memo<Suggestions>::shared().get(key_of(gemm), [&] { return std::make_shared<Suggestions>(suggest(gemm)); });
  if (suggestions->empty()) return std::nullopt;
  const auto choice = suggestions->at(suggestion < std::ssize(*suggestions) ? suggestion : 0);
  return Call{static_cast<int64_t>(choice.workspaceSize), [=](Launcher& launcher, const Addresses& addresses) {
                (gemm.dtype == DType::F64 ? multiply<double> : multiply<float>)(gemm, choice, addresses,
                                                                                launcher.stream());
              }};
}

}  // namespace kiln::cuda
