#include "cuda/libraries/cudnn_descriptor.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "cuda/libraries/libraries.h"

namespace kiln::cuda {
namespace {

/// No engine asks for more.
constexpr int64_t kCudnnAlignment = 16;

/// By position among the alternatives of CudnnGraph::Setting.
constexpr std::array kSettingTypes{CUDNN_TYPE_DOUBLE,
                                   CUDNN_TYPE_INT64,
                                   CUDNN_TYPE_INT64,
                                   CUDNN_TYPE_DATA_TYPE,
                                   CUDNN_TYPE_POINTWISE_MODE,
                                   CUDNN_TYPE_CONVOLUTION_MODE,
                                   CUDNN_TYPE_REDUCTION_OPERATOR_TYPE};
static_assert(kSettingTypes.size() == std::variant_size_v<CudnnGraph::Setting>);

std::vector<cudnnBackendDescriptor_t> raw_descriptors(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> raw(descriptors.size());
  std::ranges::transform(descriptors, raw.begin(), &Descriptor::raw);
  return raw;
}

Descriptor describe(const CudnnGraph::Variable& variable, CudnnGraph::Id id) {
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id + 1);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, variable.tensor.type);
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, variable.tensor.shape);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, variable.tensor.strides);
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::gcd(kCudnnAlignment, variable.tensor.offset_bytes));
  tensor.set_flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE, variable.value.has_value());
  tensor.set_flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL, !variable.port && !variable.value);
  return tensor;
}

}  // namespace

size_t cudnn_version() { return KILN_CUDNN(cudnnGetVersion)(); }

const DynamicLibrary& cudnn_library() {
  static const DynamicLibrary library("libcudnn.so.9", kInstallAdvice);
  return library;
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  KILN_CUDNN(cudnnGetLastErrorString)(detail.data(), detail.size() - 1);
  fail("cuDNN: {} {}", KILN_CUDNN(cudnnGetErrorString)(status), detail.data());
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t kind) {
  cudnnBackendDescriptor_t raw = nullptr;
  check(KILN_CUDNN(cudnnBackendCreateDescriptor)(kind, &raw));
  raw_ = {raw, KILN_CUDNN(cudnnBackendDestroyDescriptor)};
}

void Descriptor::set(Name name, cudnnBackendAttributeType_t type, int64_t count, const void* elements) {
  check(KILN_CUDNN(cudnnBackendSetAttribute)(raw(), name, type, count, elements));
}

void Descriptor::set(Name name, const CudnnGraph::Setting& setting) {
  const cudnnBackendAttributeType_t type = kSettingTypes.at(setting.index());
  if (const auto* list = std::get_if<Integers>(&setting)) return set(name, type, std::ssize(*list), list->data());
  std::visit([&](const auto& value) { set(name, type, 1, &value); }, setting);
}

void Descriptor::set(Name name, const std::vector<Descriptor>& descriptors) {
  set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(descriptors), raw_descriptors(descriptors).data());
  parts_.append_range(descriptors);
}

bool Descriptor::finalize() {
  const cudnnStatus_t status = KILN_CUDNN(cudnnBackendFinalize)(raw());
  // Sizes beyond an engine's limits count as bad parameters.
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) return false;
  check(status);
  return true;
}

int64_t Descriptor::get(Name name, cudnnBackendAttributeType_t type, int64_t room, void* elements) const {
  int64_t count = 0;
  check(KILN_CUDNN(cudnnBackendGetAttribute)(raw(), name, type, room, &count, elements));
  return room == 0 ? count : std::min(count, room);
}

std::vector<Descriptor> Descriptor::get_descriptors(Name name, cudnnBackendDescriptorType_t kind, int64_t room) const {
  // cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> descriptors;
  while (std::ssize(descriptors) < room) descriptors.emplace_back(kind);
  if (room == 0) return descriptors;
  const int64_t count = get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, raw_descriptors(descriptors).data());
  descriptors.erase(descriptors.begin() + count, descriptors.end());
  return descriptors;
}

std::optional<std::vector<Descriptor>> describe_operations(const CudnnGraph& graph) {
  std::vector<Descriptor> tensors;
  for (const CudnnGraph::Variable& variable : graph.variables()) {
    if (!tensors.emplace_back(describe(variable, std::ssize(tensors))).finalize()) return std::nullopt;
  }
  std::vector<Descriptor> operations;
  for (const CudnnGraph::Operation& described : graph.operations()) {
    Descriptor settings(described.settings_kind);
    for (const auto& [name, setting] : described.settings) settings.set(name, setting);
    if (!settings.finalize()) return std::nullopt;

    Descriptor& operation = operations.emplace_back(described.kind);
    operation.set(described.settings_name, std::vector{settings});
    for (const auto& [name, id] : described.tensors) operation.set(name, std::vector{tensors[id]});
    for (const auto& [name, scale] : described.scales) {
      const auto single = static_cast<float>(scale);
      if (graph.compute_type() == CUDNN_DATA_DOUBLE) {
        operation.set(name, scale);
      } else {
        operation.set(name, CUDNN_TYPE_FLOAT, 1, &single);
      }
    }
    if (!operation.finalize()) return std::nullopt;
  }
  return operations;
}

}  // namespace kiln::cuda
