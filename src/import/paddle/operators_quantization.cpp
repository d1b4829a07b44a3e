// Paddle's quantisation is symmetric, and what it calls a scale is the value of the greatest level.
#include "import/paddle/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/quantization.h"
#include "ops/shapes.h"

namespace kiln::paddle {
namespace {

class Levels {
 public:
  /// `bound` has one entry, or one for each position on "quant_axis".
  Levels(Call& call, Value x, Value bound) {
    for (const char* statistic : {"InAccum", "InState"}) call.ignore(statistic);
    const int64_t bits = call.integer("bit_length", 8),
                  greatest = (int64_t{1} << (std::clamp<int64_t>(bits, 2, 16) - 1)) - 1;
    if (bits < 2 || bits > 16 || call.integer("qmax", greatest) > std::max<int64_t>(greatest, 127)) {
      fail("only integer levels of 2 to 16 bits are supported");
    }
    bound = cast(reshape(bound, {bound.count()}), DType::F32);
    bound = bound.size(0) == 1 ? reshape(bound, {}) : one_for_each(bound, x, call.integer("quant_axis", 0), "scale");
    high_ = static_cast<double>(greatest);
    // The older way of rounding clips to the bound first.
    low_ = call.integer("round_type", call.type().ends_with("_linear") ? 0 : 1) == 0 ? -high_ - 1 : -high_;
    step_ = maximum(bound, 1e-30) / high_;
    zero_ = scalar(call.graph(), 0, bits <= 8 ? DType::I8 : DType::I16);
  }

  Value nearest(Value x) const {
    const bool saturates = low_ == -128 || low_ == -32768;
    return quantize(saturates ? x : clamp(x, step_ * low_, step_ * high_), step_, zero_);
  }
  Value meaning(Value levels) const { return dequantize(levels, step_, zero_); }

 private:
  double low_, high_;
  Value step_, zero_;
};

void require_inference(Call& call) {
  if (!call.flag("is_test", true)) fail("it updates its scale. Call eval() on the model before exporting it");
}

template <bool quantizes>
Value import_linear_quantization(Call& call) {
  require_inference(call);
  call.ignore("ZeroPoint");  // As Paddle does.
  Value x = call.operand();
  const Levels levels(call, x, call.operand("Scale"));
  if (call.flag("only_observer")) return x;
  if (quantizes) return cast(levels.nearest(x), x.dtype());
  // Paddle keeps levels in floats.
  if (x.op() == Op::Cast && is_integer(x.producer().input(0).dtype())) x = x.producer().input(0);
  return levels.meaning(x);
}

Value import_with_stored_bound(Call& call) {
  require_inference(call);
  const Levels levels(call, call.operand(), call.operand("InScale"));
  return levels.meaning(levels.nearest(call.operand()));
}

template <bool by_channel>
Value import_with_own_bound(Call& call) {
  const Value x = call.operand();
  Integers axes = axes_between(0, x.rank());
  if (by_channel) std::erase(axes, call.integer("quant_axis", 0));
  const Levels levels(call, x, reduce(Op::Maximum, absolute(x), axes));
  return levels.meaning(levels.nearest(x));
}

Value import_observer(Call& call) {
  for (const char* statistic : {"InAccum", "InState"}) call.ignore(statistic);
  return call.operand();
}

constexpr std::string_view kLinear = "X Scale ZeroPoint InAccum InState";

constexpr Operator kQuantizationOperators[] = {
    {"dequantize_linear", kLinear, import_linear_quantization<false>},
    {"fake_channel_wise_quantize_dequantize_abs_max", "X", import_with_own_bound<true>},
    {"fake_quantize_dequantize_abs_max", "X", import_with_own_bound<false>},
    {"fake_quantize_dequantize_moving_average_abs_max", "X InScale InAccum InState", import_with_stored_bound},
    {"moving_average_abs_max_scale", "X InAccum InState", import_observer},
    {"quantize_linear", kLinear, import_linear_quantization<true>},
};

}  // namespace

Operators quantization_operators() { return kQuantizationOperators; }

}  // namespace kiln::paddle
