#include <array>
#include <limits>

#include "cuda/libraries/cudnn.h"

namespace kiln::cuda {

using Id = CudnnGraph::Id;

cudnnDataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::F16: return CUDNN_DATA_HALF;
    case DType::BF16: return CUDNN_DATA_BFLOAT16;
    case DType::F32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

Id CudnnGraph::add(Variable variable) {
  variables_.push_back(std::move(variable));
  return std::ssize(variables_) - 1;
}

Id CudnnGraph::input(Port port, CudnnTensor tensor) { return add({std::move(tensor), port}); }

Id CudnnGraph::scalar(float value) {
  return add({{CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}}, std::nullopt, value});
}

void CudnnGraph::store(Id result, CudnnTensor tensor) { variables_[result] = {std::move(tensor), kResult}; }

Id CudnnGraph::as(cudnnDataType_t type, Id result) {
  variables_[result].tensor.type = type;
  return result;
}

Id CudnnGraph::result_like(const CudnnTensor& tensor) { return add({{compute_type_, tensor.shape, tensor.strides}}); }

Id CudnnGraph::result_rows(Id x, int64_t columns) {
  Integers shape = variables_[x].tensor.shape;
  shape.back() = columns;
  return add({{compute_type_, shape, dense_strides(shape)}});
}

CudnnGraph::Named<CudnnGraph::Setting> CudnnGraph::window_settings(const CudnnWindow& window) const {
  return {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, compute_type_},
          {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION},
          {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(window.strides)},
          {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.padding},
          {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.padding},
          {CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations},
          {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides}};
}

Id CudnnGraph::convolve(Id x, Id filter, const CudnnWindow& window, const CudnnTensor& like) {
  const Id result = result_like(like);
  operations_.push_back(
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, filter},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result}},
       {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1}, {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0}},
       CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
       window_settings(window)});
  return result;
}

Id CudnnGraph::convolve_transposed(Id x, Id filter, const CudnnWindow& window, const CudnnTensor& like) {
  const Id result = result_like(like);
  operations_.push_back(
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
       {{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, x},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, filter},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, result}},
       {{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 1}, {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 0}},
       CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
       window_settings(window)});
  return result;
}

Id CudnnGraph::matmul(Id left, Id right) {
  const Id result = result_rows(left, variables_[right].tensor.shape.back());
  operations_.push_back({CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                         {{CUDNN_ATTR_OPERATION_MATMUL_ADESC, left},
                          {CUDNN_ATTR_OPERATION_MATMUL_BDESC, right},
                          {CUDNN_ATTR_OPERATION_MATMUL_CDESC, result}},
                         {},
                         CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                         CUDNN_ATTR_OPERATION_MATMUL_DESC,
                         {{CUDNN_ATTR_MATMUL_COMP_TYPE, compute_type_}}});
  return result;
}

Id CudnnGraph::reduce_rows(cudnnReduceTensorOp_t combine, Id x) {
  const Id result = result_rows(x, 1);
  operations_.push_back({CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                         {{CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x}, {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result}},
                         {},
                         CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                         CUDNN_ATTR_OPERATION_REDUCTION_DESC,
                         {{CUDNN_ATTR_REDUCTION_COMP_TYPE, compute_type_}, {CUDNN_ATTR_REDUCTION_OPERATOR, combine}}});
  return result;
}

Id CudnnGraph::pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Id> operands, double second_scale) {
  constexpr std::array kNames{CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                              CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  const Id result = result_like(variables_[*operands.begin()].tensor);
  const bool compares = mode == CUDNN_POINTWISE_CMP_GE;
  Operation operation{
      CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
      {},
      {{CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1}, {CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, second_scale}},
      CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
      CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
      {{CUDNN_ATTR_POINTWISE_MODE, mode},
       {CUDNN_ATTR_POINTWISE_MATH_PREC, compares ? CUDNN_DATA_BOOLEAN : compute_type_}}};
  for (const Id operand : operands) operation.tensors.emplace_back(kNames.at(operation.tensors.size()), operand);
  operation.tensors.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  if (mode == CUDNN_POINTWISE_RELU_FWD)
    operation.settings.emplace_back(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, double{std::numeric_limits<float>::max()});
  operations_.push_back(std::move(operation));
  return compares ? as(CUDNN_DATA_BOOLEAN, result) : result;
}

Id CudnnGraph::index_along(int64_t axis, Id x) {
  const Id result = as(CUDNN_DATA_INT32, pointwise(CUDNN_POINTWISE_GEN_INDEX, {x}));
  operations_.back().settings.emplace_back(CUDNN_ATTR_POINTWISE_AXIS, axis);
  return result;
}

}  // namespace kiln::cuda
