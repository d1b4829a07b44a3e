#pragma once

#include <array>

#include "cpu/epilogue.h"

namespace kiln::cpu {

/// The longest chain of ops after a product of bytes that its kernel can apply (see simd/bytes.h). It defines the end
/// of that chain, and takes care of the region's outputs.
class ByteEnding {
 public:
  enum Factor { kScale, kShift, kSecondScale, kSecondShift, kResidualScale, kFactorCount };

  ByteEnding(Builder& builder, const Node& anchor);

  /// Dense f32, with one element or one for each column.
  std::array<std::optional<Array>, kFactorCount> factors;
  std::optional<Limits> inner_limits;  ///< Of the rounding before the second scale, if there is one.
  std::optional<Array> residual;       ///< Dense, and u8 or f32.
  Limits limits;
  int zero_point = 0;
  Array result;  ///< Dense, and u8 or f32.
  TileProgram rest;

 private:
  bool has_one_for_each_column(Value x) const;
  void take_scaling(Builder& builder, Factor scale, Factor shift);
  void take_inner_rounding(Builder& builder);
  void take_residual(Builder& builder);
  bool take_levels(Builder& builder);

  Value value_;  ///< The end of the chain so far.
  Size columns_;
  bool has_whole_vectors_;
};

}  // namespace kiln::cpu
