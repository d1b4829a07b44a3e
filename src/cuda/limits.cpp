#include "cuda/limits.h"

namespace kiln::cuda {
namespace {

/// Of one multiprocessor in one cycle.
int operations_per_cycle(int capability, Precision arithmetic) {
  const int plain = capability <= 80 ? 128 : 256;
  const int halves = capability / 10 == 10 || capability / 10 == 11 ? 8192
                     : capability == 90                             ? 4096
                     : capability == 80 || capability == 87         ? 2048
                                                                    : 1024;
  switch (arithmetic) {
    case Precision::TF32: return capability >= 80 ? halves / 2 : plain;
    case Precision::BF16: return capability >= 80 ? halves : plain;
    case Precision::FP16: return halves;
    case Precision::INT8:
    case Precision::FP8: return 2 * halves;
    default: return plain;
  }
}

}  // namespace

DeviceLimits limits_of(const Device& device, Precision arithmetic) {
  CUdevice handle = 0;
  KILN_CUDA(cuDeviceGet, &handle, device.ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    KILN_CUDA(cuDeviceGetAttribute, &value, which, handle);
    return static_cast<double>(value);
  };
  // Clocks are in kilohertz, and memory transfers on both edges.
  const double transfers = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  const double cycles = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * device.architecture.multiprocessors;
  return {transfers * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
          cycles * operations_per_cycle(device.architecture.capability, arithmetic)};
}

}  // namespace kiln::cuda
