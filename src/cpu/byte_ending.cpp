#include "cpu/byte_ending.h"

#include <cmath>

#include "cpu/simd/multiply.h"

namespace kiln::cpu {

ByteEnding::ByteEnding(Builder& builder, const Node& anchor)
    : rest(builder.settings().isa),
      value_(anchor.output()),
      columns_(value_.size(-1)),
      has_whole_vectors_(columns_.constant() % multiply_kernels(builder.settings().isa).lanes == 0) {
  take_scaling(builder, kScale, kShift);
  take_inner_rounding(builder);
  take_residual(builder);
  limits.take(builder, value_);
  const DType dtype = take_levels(builder) ? DType::U8 : DType::F32;
  result = builder.define(value_, dtype);
  rest = remaining_tiles(builder, value_);
}

bool ByteEnding::has_one_for_each_column(Value x) const {
  return view_of(x).base.op() <= Op::Constant && (x.count() == 1 || (x.count() == columns_ && x.size(-1) == columns_));
}

void ByteEnding::take_scaling(Builder& builder, Factor scale, Factor shift) {
  for (const auto& [op, factor] : {std::pair(Op::Multiply, scale), std::pair(Op::Add, shift)}) {
    const std::optional<Link> link = next_link(value_, op);
    if (!link || !has_one_for_each_column(link->other)) continue;
    factors[factor] = builder.dense(link->other, DType::F32);
    value_ = link->node->output();
  }
}

void ByteEnding::take_inner_rounding(Builder& builder) {
  Value end = value_;
  Limits before;
  before.take(builder, end);
  const std::optional<Link> rounding = next_link(end, Op::Round);
  if (!rounding) return;
  end = rounding->node->output();
  Limits after;
  after.take(builder, end);
  // Whole limits may as well come before the rounding.
  const bool are_whole = after.low == std::round(after.low) && after.high == std::round(after.high);
  if (!are_whole || !next_link(end, Op::Multiply)) return;
  inner_limits = {std::clamp(before.low, after.low, after.high), std::clamp(before.high, after.low, after.high)};
  value_ = end;
  take_scaling(builder, kSecondScale, kSecondShift);
}

void ByteEnding::take_residual(Builder& builder) {
  const std::optional<Link> link = next_link(value_, Op::Add);
  if (!link || is_broadcast(link->other, *link->node)) return;
  Value source = link->other;
  Value scale;
  if (source.op() == Op::Multiply && source.size(-1) == columns_) {
    scale = source.producer().input(1);
    source = source.producer().input(0);
  }
  if (source.op() == Op::Cast) source = source.producer().input(0);
  const View view = view_of(source);
  if (view.base.op() != Op::Input || !view.is_dense() || source.count() != value_.count()) return;
  const DType stored = builder.stored_type(source);
  const bool is_levels = stored == DType::U8 && has_whole_vectors_ && (!scale || has_one_for_each_column(scale));
  if (!is_levels && (stored != DType::F32 || scale)) return;
  if (scale) factors[kResidualScale] = builder.dense(scale, DType::F32);
  residual = builder.view(source);
  value_ = link->node->output();
}

bool ByteEnding::take_levels(Builder& builder) {
  const std::optional<Link> rounding = next_link(value_, Op::Round);
  if (!rounding || !has_whole_vectors_) return false;
  Value level = rounding->node->output();
  float shift = 0;
  if (const std::optional<Link> link = next_link(level, Op::Add)) {
    shift = number_in(builder, link->other);
    level = link->node->output();
  }
  const std::optional<Link> cast = next_link(level, Op::Cast);
  if (!cast || cast->node->output().dtype() != DType::U8 || shift != std::round(shift) || shift < 0 || shift > 255)
    return false;
  zero_point = static_cast<int>(shift);
  value_ = cast->node->output();
  return true;
}

}  // namespace kiln::cpu
