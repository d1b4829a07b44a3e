#pragma once

#include "cuda/driver.h"
#include "runtime/backend.h"

namespace kiln::cuda {

/// From the device's highest clocks and its architecture's rates for dense products, as in NVIDIA's data sheets.
DeviceLimits limits_of(const Device& device, Precision arithmetic);

}  // namespace kiln::cuda
