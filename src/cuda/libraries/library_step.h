// What the library candidates share. A library computes the whole region where it has the epilogue. Otherwise, and at
// sizes where it refuses that, it leaves the anchor's result in the workspace for a generated kernel to finish.
#pragma once

#include <array>

#include "cuda/candidate.h"
#include "cuda/libraries/ending.h"

namespace kiln::cuda {

/// What a library call reads and writes. The anchor's operands come first, in order.
enum Port : uint8_t { kFirst, kSecond, kThird, kBias, kResidual, kResult, kWorkspace, kPortCount };

/// Null for a port that is not used. An operand's is that of its view's first element; the rest are `kAlignment`
/// aligned.
using Addresses = std::array<std::byte*, kPortCount>;
inline constexpr int64_t kAlignment = 256;

/// One of the anchor's operands, at one set of sizes.
struct Operand {
  Operand(const Region& region, size_t index, const Bindings& sizes);

  Integers shape;
  Integers strides;
  int64_t offset_bytes;
};

/// A library's work for one set of sizes.
struct Call {
  int64_t workspace_bytes;
  std::function<void(Launcher&, Addresses)> record;
};

/// How one library computes one anchor.
struct LibraryStep {
  std::string name;
  /// The region's epilogue, if the library may have it.
  std::optional<Ending> whole;
  /// How the anchor's result is stored for the finishing kernel.
  DType partial_type;
  /// Gives nothing where the library refuses.
  std::function<std::optional<Call>(const Bindings&, const Ending&, int suggestion)> bind;
  /// Replaces the second operand's view.
  std::optional<Packing> packed_second = std::nullopt;
  /// A kernel of the call's own, which it launches as `kOwnKernel`.
  std::optional<Kernel> kernel = std::nullopt;
};
inline constexpr int kOwnKernel = 1;  ///< After the finishing kernel.

/// The candidates "name:0" to "name:suggestions-1".
Candidates suggested_candidates(const Problem& problem, const LibraryStep& step, int suggestions);

Candidates cublas_products(const Problem& problem);
Candidates cudnn_convolutions(const Problem& problem);
Candidates cudnn_attention(const Problem& problem);

}  // namespace kiln::cuda
