#pragma once

#include "base/tensor.h"

namespace kiln {

/// Whether values may be converted unasked: among integers and booleans, or from a float to a wider one.
bool converts_implicitly(DType from, DType to);

/// Whether a host tensor of booleans has a byte above 1. NumPy takes it as true, and Pillow's masks have them.
bool has_odd_booleans(const Tensor& tensor);

/// Fills `to` from a host tensor of the same shape, whose type converts implicitly. False if some value does not fit.
bool convert_exactly(const Tensor& from, const Tensor& to);

}  // namespace kiln
