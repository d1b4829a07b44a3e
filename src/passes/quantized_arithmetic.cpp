// Quantize and Dequantize as primitives. The usual end of a product, a scale, a bias, a quantised residual, a ReLU and
// a Quantize, comes out as cast(round(sums * a + b + cast(residual) * c)), since a cast to an integer saturates.
#include <cmath>

#include "ops/activations.h"
#include "passes/axes.h"
#include "passes/quantized.h"
#include "passes/rewrite.h"

namespace kiln {
namespace {

std::pair<double, double> range_of(DType levels) {
  const double count = 1 << (8 * byte_size(levels));
  const double lowest = levels == DType::I8 || levels == DType::I16 ? -count / 2 : 0;
  return {lowest, lowest + count - 1};
}

Value plus(Value x, Value shift) { return known_scalar(shift) == 0 ? x : x + shift; }
Value times(Value x, Value factor) { return known_scalar(factor) == 1 ? x : x * factor; }

/// Levels that only come back as numbers need not pass through their type.
std::optional<Value> skip_bytes(const Node& node) {
  if (node.op() != Op::Dequantize || !is_widened_byte(node.input(0)) || !node.input(0).has_one_user())
    return std::nullopt;
  const Value bytes = operand_of(node.input(0));
  const std::optional<double> zero_point = known_scalar(node.input(2));
  if (bytes.op() != Op::Quantize || bytes.is_constant() || !bytes.has_one_user() || is_float(bytes.dtype()) ||
      !zero_point || zero_point != known_scalar(operand_of(bytes, 2))) {
    return std::nullopt;
  }
  // A Quantize to f32 does not round, and stands for the scaling alone until the next pass.
  const Value zero = scalar(node.graph(), 0, DType::F32);
  const Value scaled =
      elementwise(Op::Quantize, {operand_of(bytes), operand_of(bytes, 1), zero}, {{"dtype", DType::F32}});
  const auto [lowest, highest] = range_of(bytes.dtype());
  return clamp(unary(Op::Round, scaled), lowest - *zero_point, highest - *zero_point) * node.input(1);
}

/// A sum of values that are each scaled once, and one shift.
class ScaledSum {
 public:
  explicit ScaledSum(Value shift) : shift_(shift) {}

  /// Whether scaling the value takes no further operation.
  static bool absorbs(Value x) {
    if (x.op() == Op::Dequantize) return is_column_constant(operand_of(x, 1), x) && operand_of(x, 2).count() == 1;
    if (!x.has_one_user() || (x.op() != Op::Multiply && x.op() != Op::Add)) return false;
    const bool has_constant = is_column_constant(operand_of(x, 1), x);
    return x.op() == Op::Multiply ? has_constant
                                  : has_constant || (absorbs(operand_of(x)) && absorbs(operand_of(x, 1)));
  }

  void add(Value x, Value factor) {
    if (!absorbs(x)) return terms_.push_back(times(x, factor));
    const Value first = operand_of(x), second = operand_of(x, 1);
    if (x.op() == Op::Add && is_column_constant(second, x)) {
      shift_ = plus(second * factor, shift_);
      add(first, factor);
    } else if (x.op() == Op::Add) {
      // The shift goes with the first term, which should be the product's.
      const bool swaps = first.op() == Op::Dequantize;
      add(swaps ? second : first, factor);
      add(swaps ? first : second, factor);
    } else {
      if (x.op() == Op::Dequantize && known_scalar(operand_of(x, 2)) != 0)
        shift_ = shift_ - operand_of(x, 2) * second * factor;
      terms_.push_back(first * (second * factor));
    }
  }

  Value total() const {
    Value sum = plus(terms_.front(), shift_);
    for (const Value term : std::span(terms_).subspan(1)) sum = sum + term;
    return sum;
  }

 private:
  Value shift_;
  Values terms_;
};

/// x / scale + shift, for a positive scale and a whole shift, where all below `floor` will come to the same.
Value rescaled(Value x, Value scale, double shift, double floor) {
  const bool is_bounded = (x.op() == Op::Maximum || x.op() == Op::Minimum) && x.has_one_user();
  const std::optional<double> bound = is_bounded ? known_scalar(operand_of(x, 1)) : std::nullopt;
  const std::optional<double> step = bound == 0 ? 1 : known_scalar(scale);
  if (bound && step > 0 && operand_of(x).shape() == x.shape()) {
    const double limit = *bound / *step + shift;
    const Value inner = rescaled(operand_of(x), scale, shift, floor);
    return x.op() == Op::Maximum && limit <= floor ? inner : binary(x.op(), inner, limit);
  }
  ScaledSum sum(scalar(x.graph(), shift, DType::F32));
  sum.add(x, 1 / scale);
  return sum.total();
}

std::optional<Value> spell_out_quantize(const Node& node, bool folds) {
  if (node.op() != Op::Quantize || node.output().is_constant()) return std::nullopt;
  const Value x = node.input(0), scale = node.input(1), zero_point = node.input(2);
  const DType dtype = node.output().dtype();
  const auto rounded = [&](Value level) { return is_float(dtype) ? level : unary(Op::Round, level); };
  if (!folds || !is_column_constant(scale, x)) return cast(plus(rounded(x / scale), zero_point), dtype);
  // Adding an even number before rounding leaves the ties where they were.
  const std::optional<double> known = known_scalar(zero_point);
  if (known && std::fmod(*known, 2) == 0) {
    return cast(rounded(rescaled(x, scale, *known, is_float(dtype) ? -INFINITY : range_of(dtype).first)), dtype);
  }
  return cast(rounded(rescaled(x, scale, 0, -INFINITY)) + zero_point, dtype);
}

std::optional<Value> spell_out_dequantize(const Node& node) {
  if (node.op() != Op::Dequantize || node.output().is_constant()) return std::nullopt;
  const Value level = known_scalar(node.input(2)) == 0 ? node.input(0) : node.input(0) - node.input(2);
  return broadcast_to(times(level, node.input(1)), node.output().shape());
}

}  // namespace

void spell_out_quantization(Graph& graph, bool folds) {
  if (folds) rewrite(graph, "requantize", {skip_bytes});
  rewrite(graph, "quantize", {[&](const Node& node) { return spell_out_quantize(node, folds); }});
  rewrite(graph, "dequantize", {spell_out_dequantize});
}

}  // namespace kiln
