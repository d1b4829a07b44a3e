// Fourier transforms, as products with tables of roots of unity. The last axis of a signal holds its real part, and its
// imaginary part if it has one.
#pragma once

#include "ops/builder.h"

namespace kiln {

struct FourierOptions {
  bool inverse = false;
  /// The signal is real, and the spectrum has only its first length / 2 + 1 bins.
  bool one_sided = false;
};

/// The transform of `length` points along the axis, to which the operand is cut or padded.
Value dft(Value x, int64_t axis, const Size& length, const FourierOptions& options);
/// [batch, frames, length, parts], from [batch, samples, parts].
Value frames_of(Value signal, const Size& length, const Size& step);

/// c[0] - c[1] cos(2 pi n / period) + c[2] cos(4 pi n / period) - ..., as f64.
Value cosine_window(Graph& graph, const Size& length, const Size& period, const std::vector<double>& coefficients);

}  // namespace kiln
