// Products, convolutions among them.
#pragma once

#include "cpu/builder.h"
#include "cpu/panels.h"

namespace kiln::cpu {

/// With constant weights: a MatMul by one matrix, or a Conv. The operands are multiplied as F32, or for a MatMul of
/// even depth as BF16.
void add_product(Builder& builder, const Node& node, DType dtype);
/// Any MatMul, or a Conv whose taps are constant in number. Its right operand is packed as it is needed.
void add_unpacked_product(Builder& builder, const Node& node);

/// The constant weights as [depth, columns], where each f32 stands for as many `dtype` as fit, neighbours in the depth.
Tensor weight_words(const Builder& builder, const Node& node, DType dtype);

inline constexpr int64_t kMostRows = 288;

struct PackedWeights {
  PackedWeights(Builder& builder, const Tensor& words, int64_t groups = 1);

  /// Weights that stay in the L2 cache can be read again for each few rows. Others should be read as seldom as can be.
  bool is_streamed() const { return panels.size() > (64 << 10); }
  /// How many rows one job takes: at most kMostRows.
  int64_t block_rows(int64_t rows) const;

  Panels panels;
  std::shared_ptr<float> data;
};

}  // namespace kiln::cpu
