// cuDNN's fused attention. It is not offered with a bias: cuDNN does not say what a row gives when all of it is masked,
// and huge finite masks are known to make NaNs there. Without one, every query sees the first key.
#include <algorithm>
#include <cmath>

#include "cuda/libraries/cudnn.h"

namespace kiln::cuda {
namespace {

constexpr int kAttentionSuggestions = 1;  // Each is compiled.
constexpr int64_t kFewestTokens = 512;
constexpr int64_t kWidestHead = 128;
/// Rows are loaded 16 bytes at a time.
constexpr int64_t kVectorElements = 8;

/// [batch, tokens, heads, depth] as [batch, heads, tokens, depth].
CudnnTensor heads_first(DType dtype, Integers shape, Integers strides, int64_t offset_bytes = 0) {
  const Integers dense = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = dense[axis];
  }
  for (Integers* list : {&shape, &strides}) std::swap((*list)[1], (*list)[2]);
  return {cudnn_type(dtype), shape, strides, offset_bytes};
}

bool is_loadable(const Operand& x) {
  for (size_t axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] != 1 && (x.strides[axis] == 0 || x.strides[axis] % kVectorElements != 0)) return false;
  }
  return x.shape[3] % kVectorElements == 0 && x.shape[3] <= kWidestHead && x.offset_bytes % 16 == 0;
}

/// cuDNN recognises just this spelling, down to the logarithm of the sums, which only training reads.
CudnnGraph::Id softmax(CudnnGraph& graph, CudnnGraph::Id scores) {
  const auto highest = graph.reduce_rows(CUDNN_REDUCE_TENSOR_MAX, scores);
  const auto raised = graph.pointwise(CUDNN_POINTWISE_EXP, {graph.pointwise(CUDNN_POINTWISE_SUB, {scores, highest})});
  const auto sums = graph.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, raised);
  graph.pointwise(CUDNN_POINTWISE_ADD, {highest, graph.pointwise(CUDNN_POINTWISE_LOG, {sums})});
  return graph.pointwise(CUDNN_POINTWISE_DIV, {raised, sums});
}

std::optional<Call> bind_attention(const Region& region, DType dtype, const Bindings& sizes, int suggestion) {
  std::vector<CudnnTensor> tensors;
  for (const Port port : {kFirst, kSecond, kThird}) {
    const Operand operand(region, port, sizes);
    if (!is_loadable(operand)) return std::nullopt;
    tensors.push_back(heads_first(dtype, operand.shape, operand.strides, operand.offset_bytes));
  }
  for (Integers* list : {&tensors[kSecond].shape, &tensors[kSecond].strides}) std::swap((*list)[2], (*list)[3]);

  const Attributes& attributes = region.anchor()->attributes();
  CudnnGraph graph(CUDNN_DATA_FLOAT);
  const auto query = graph.input(kFirst, tensors[kFirst]);
  auto scores = graph.matmul(query, graph.input(kSecond, tensors[kSecond]));
  scores = graph.pointwise(CUDNN_POINTWISE_MUL, {scores, graph.scalar(static_cast<float>(attributes.real("scale")))});
  if (attributes.integer("causal") != 0) {
    const auto seen =
        graph.pointwise(CUDNN_POINTWISE_CMP_GE, {graph.index_along(2, scores), graph.index_along(3, scores)});
    scores = graph.pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scores, graph.scalar(-INFINITY), seen});
  }
  const auto weights = graph.as(cudnn_type(dtype), softmax(graph, scores));
  const Integers result = evaluate(region.anchor()->output().shape(), sizes);
  graph.store(graph.matmul(weights, graph.input(kThird, tensors[kThird])),
              heads_first(dtype, result, dense_strides(result)));
  return plan_cudnn(graph, {.tensor_cores = true, .winograd = false, .compiled_at_run_time = true}, suggestion);
}

}  // namespace

Candidates cudnn_attention(const Problem& problem) {
  const Region* region = &problem.region;
  const Node& anchor = *region->anchor();
  const DType dtype = problem.stored_type(0);
  const auto shapes_at = [&anchor](const Bindings& sizes) {
    return std::array{evaluate(anchor.input(0).shape(), sizes), evaluate(anchor.input(1).shape(), sizes)};
  };
  const auto shapes = shapes_at(problem.sizes);
  if (problem.architecture.capability < 80 || !is_narrow_float(dtype) || problem.stored_type(2) != dtype) return {};
  if (anchor.inputs().size() > 3 || anchor.attributes().real("scale") <= 0) return {};
  if (std::min(shapes[0][1], shapes[1][1]) < kFewestTokens) return {};

  // cuDNN compiles a kernel for each shape, which a run must not wait for.
  const auto bind = [=](const Bindings& sizes, const Ending&, int suggestion) {
    return shapes_at(sizes) == shapes ? bind_attention(*region, dtype, sizes, suggestion) : std::nullopt;
  };
  std::optional<Ending> whole = match_ending(problem);
  if (whole && (!whole->is_bare() || whole->dtype != dtype)) whole.reset();
  return suggested_candidates(problem, {"cudnn", whole, dtype, bind}, kAttentionSuggestions);
}

}  // namespace kiln::cuda
