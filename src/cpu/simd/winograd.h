// The transforms of Winograd's F(4x4, 3x3), on the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2015).
#pragma once

#include <cstdint>

#include "cpu/simd/finish.h"
#include "cpu/simd/isa.h"

namespace kiln::cpu {

inline constexpr int kPatchOutputs = 4;
inline constexpr int kPatchInputs = 6;
inline constexpr int kPatchPoints = kPatchInputs * kPatchInputs;

/// A square of a channels-last image, which may reach outside it.
struct Patch {
  int64_t top, left;
  int64_t height, width, channels;  ///< Of the image.
  int64_t ahead;                    ///< The offset of a patch to prefetch meanwhile.
  int64_t step;                     ///< Between its pixels: the dilation.
};

/// The channels of a patch's transform are consecutive, and its points lie `point_stride` apart.
struct WinogradKernels {
  /// Reads zeros outside the image.
  void (*transform_input)(const float* image, const Patch& patch, float* points, int64_t point_stride);
  void (*transform_output)(const float* points, int64_t point_stride, const Patch& patch, const Finish& finish,
                           float* image);
};

const WinogradKernels& winograd_kernels(Isa isa);

}  // namespace kiln::cpu
