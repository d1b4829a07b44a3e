#pragma once

#include <memory>

#include "cuda/dynamic_library.h"
#include "cuda/libraries/cudnn.h"

namespace kiln::cuda {

const DynamicLibrary& cudnn_library();
#define KILN_CUDNN(function) KILN_DYNAMIC(::kiln::cuda::cudnn_library(), function)
void check(cudnnStatus_t status);

/// One object of cuDNN's back end. Copies share it, and it keeps alive the descriptors that were set on it.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind);

  void set(Name name, cudnnBackendAttributeType_t type, int64_t count, const void* elements);
  void set(Name name, const CudnnGraph::Setting& setting);
  void set(Name name, const std::vector<Descriptor>& descriptors);
  void set_flag(Name name, bool flag) { set(name, CUDNN_TYPE_BOOLEAN, 1, &flag); }
  /// False where cuDNN does not support what is described.
  [[nodiscard]] bool finalize();

  /// Gives the number of elements that were written or, with no room, that there are.
  int64_t get(Name name, cudnnBackendAttributeType_t type, int64_t room, void* elements) const;
  std::vector<Descriptor> get_descriptors(Name name, cudnnBackendDescriptorType_t kind, int64_t room) const;
  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
};

/// The graph's operations, finalized. A variable's unique identifier is its Id plus one.
std::optional<std::vector<Descriptor>> describe_operations(const CudnnGraph& graph);

}  // namespace kiln::cuda
