#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace kiln {

/// What the lowering passes need to know of a back end at one precision.
struct Target {
  /// How activations and the operands of products are stored: F32, F16 or BF16.
  DType storage = DType::F32;
  /// Whether a node's operands and result stay f32, whatever `storage` is. May be null.
  std::function<bool(const Node&)> keeps_wide;
  /// Whether the back end has a faster kernel for this MatMul or Conv with constant weights if its operands are stored
  /// in 8 bits, the left one as `left`. May be null.
  std::function<bool(const Node& product, DType left)> multiplies_bytes;
  /// Whether the back end runs this composite itself. The others are inlined.
  std::function<bool(const Node&)> claims;
  /// Whether a region may move elements anywhere and in any way, as generated code can. If not, a region reads its
  /// inputs through views alone, and each Concat, Pad and Gather is a region by itself, with operands that are views.
  bool computes_indices = false;
  /// Whether pools and convolutions put f32 channels across a vector, and so are slow with one, or with another type.
  bool vectorises_channels = false;
  /// Convolutions run best when their input channels are a multiple of this.
  int64_t channel_multiple = 1;
  /// A reduction with fewer rows than this, and long ones, is split in two so that it fills the device.
  int64_t parallel_rows = 1;
  /// A norm is folded into products with constant weights and at most this many results, which then have run sums and
  /// row totals (see ir/region.h). In larger ones the longer epilogue costs more than the norm's own step.
  int64_t norm_folding_results = 0;
  /// Padding is dropped from an encoder whose products take this many operations at the optimum. Only for a back end
  /// that has packed attention, and fast products whose count of rows depends on data.
  std::optional<int64_t> packing_operations;
  /// Whether the user has said that outputs are not wanted at the tokens that attention masks.
  bool ignores_padding = false;
  /// The sizes that the lowered graph should be fastest at. It is right at all sizes.
  Bindings optimum;
};

}  // namespace kiln
