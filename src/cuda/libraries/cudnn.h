// cuDNN's graph API, through its back end's C interface.
#pragma once

#include <cudnn_graph.h>

#include <initializer_list>
#include <variant>

#include "cuda/libraries/library_step.h"

namespace kiln::cuda {

cudnnDataType_t cudnn_type(DType dtype);

/// Images are indexed [batch, channels, spatial...], whatever their strides.
struct CudnnTensor {
  cudnnDataType_t type;
  Integers shape;
  Integers strides;
  int64_t offset_bytes = 0;  ///< From an aligned address.
};

/// A window with equal padding on both sides: the only kind that all of cuDNN's engines take.
struct CudnnWindow {
  Integers strides, dilations, padding;
};

/// A description, which needs neither the library nor a GPU. Results stay on the chip, in the compute type and with
/// the layout of the first operand, unless they are stored.
class CudnnGraph {
 public:
  using Id = int64_t;
  using Setting = std::variant<double, int64_t, Integers, cudnnDataType_t, cudnnPointwiseMode_t, cudnnConvolutionMode_t,
                               cudnnReduceTensorOp_t>;
  template <typename T>
  using Named = std::vector<std::pair<cudnnBackendAttributeName_t, T>>;

  struct Variable {
    CudnnTensor tensor;
    std::optional<Port> port = std::nullopt;
    std::optional<float> value = std::nullopt;
  };

  /// An operation has a second descriptor, for the settings that do not depend on tensors.
  struct Operation {
    cudnnBackendDescriptorType_t kind;
    Named<Id> tensors;
    Named<double> scales;
    cudnnBackendDescriptorType_t settings_kind;
    cudnnBackendAttributeName_t settings_name;
    Named<Setting> settings;
  };

  explicit CudnnGraph(cudnnDataType_t compute_type) : compute_type_(compute_type) {}

  Id input(Port port, CudnnTensor tensor);
  Id scalar(float value);
  void store(Id result, CudnnTensor tensor);
  /// Gives a result on the chip another type.
  Id as(cudnnDataType_t type, Id result);

  Id convolve(Id x, Id filter, const CudnnWindow& window, const CudnnTensor& like);
  /// The gradient of `convolve` with respect to its input.
  Id convolve_transposed(Id x, Id filter, const CudnnWindow& window, const CudnnTensor& like);
  Id matmul(Id left, Id right);
  Id reduce_rows(cudnnReduceTensorOp_t combine, Id x);
  /// The second operand is first multiplied by `second_scale`.
  Id pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Id> operands, double second_scale = 1);
  Id index_along(int64_t axis, Id x);

  cudnnDataType_t compute_type() const { return compute_type_; }
  const std::vector<Variable>& variables() const { return variables_; }
  const std::vector<Operation>& operations() const { return operations_; }

 private:
  Id add(Variable variable);
  Id result_like(const CudnnTensor& tensor);
  /// Dense, with the shape of `x` but for its last size.
  Id result_rows(Id x, int64_t columns);
  Named<Setting> window_settings(const CudnnWindow& window) const;

  cudnnDataType_t compute_type_;
  std::vector<Variable> variables_;
  std::vector<Operation> operations_;
};

/// The kinds of engine that may run a graph. All are deterministic and sum in the compute type.
struct CudnnEngines {
  bool tensor_cores;  ///< On f32 operands, these compute in TF32.
  bool winograd;
  bool compiled_at_run_time;
};

/// Gives nothing where cuDNN refuses. Equal graphs share their plans.
std::optional<Call> plan_cudnn(const CudnnGraph& graph, const CudnnEngines& engines, int suggestion);

}  // namespace kiln::cuda
