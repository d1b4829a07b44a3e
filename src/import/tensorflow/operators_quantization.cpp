// Ops that round floats to levels, and give floats again. Levels are found by TensorFlow's own arithmetic, so that ties
// fall alike. Those that fit are held as bytes, which lets the products that read them run in 8 bits.
#include <cmath>
#include <limits>

#include "import/tensorflow/call.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/quantization.h"
#include "ops/shapes.h"

namespace kiln::tensorflow {
namespace {

/// The lowest and highest of the integers that a quantised value may take.
std::pair<double, double> levels_of(const Call& call, int64_t bits, bool is_signed) {
  if (bits < 1 || bits > 62) fail("a value cannot be quantized to {} bits", bits);
  const double count = std::exp2(bits), lowest = is_signed ? -count / 2 : 0;
  return {lowest + (call.flag("narrow_range") ? 1 : 0), lowest + count - 1};
}

Value round_half_up(Value x) { return unary(Op::Floor, x + 0.5); }

Value value_of(Value level, double lowest, double highest, Value step, Value zero) {
  if (level.dtype() != DType::F32) return (level - zero) * step;
  return dequantize(highest - lowest < 256 ? cast(level, lowest < 0 ? DType::I8 : DType::U8) : level, step, zero);
}

/// The range is first moved so that zero falls on a level. One from 0 to 0 gives zeros.
Value round_within(const Call& call, Value low, Value high) {
  const auto [lowest, highest] = levels_of(call, call.integer("num_bits", 8), false);
  const Value is_empty = both(equal(low, 0), equal(high, 0));
  const Value step = select(is_empty, 1, (high - low) / (highest - lowest));
  const Value zero = round_half_up(clamp(lowest - low / step, lowest, highest));
  const Value start = (lowest - zero) * step;
  const Value level = round_half_up((clamp(call.input(0), start, (highest - zero) * step) - start) * (1 / step));
  return value_of(level, 0, highest - lowest, select(is_empty, 0, step), zero - lowest);
}

Value import_fake_quant_args(const Call& call) {
  const auto bound = [&](std::string_view name, float fallback) {
    return scalar(call.graph(), call.real(name, fallback), DType::F32);
  };
  return round_within(call, bound("min", -6), bound("max", 6));
}

Value import_fake_quant_vars(const Call& call) { return round_within(call, call.input(1), call.input(2)); }

/// Symmetric: the end of the range that needs the coarser step sets it.
Value import_quantize_and_dequantize(const Call& call) {
  const Value x = call.input(0);
  const bool is_v3 = call.op().ends_with("V3"), is_signed = call.flag("signed_input", true);
  const int64_t bits = is_v3 ? integer_in(call.input(3), "number of bits") : call.integer("num_bits", 8);
  const auto [narrowed, highest] = levels_of(call, bits, is_signed);
  const double lowest = is_signed ? narrowed : 0;
  const int64_t axis = call.integer("axis", -1);
  const auto bound = [&](size_t index, Op extreme) {
    if (call.flag("range_given", is_v3)) {
      return axis == -1 ? call.scalar_input(index) : one_for_each(call.input(index), x, axis, "range");
    }
    Integers others = axes_between(0, x.rank());
    std::erase(others, axis);
    return reduce(extreme, x, others);
  };
  const Value low = bound(1, Op::Minimum), high = bound(2, Op::Maximum);
  const auto scale_for = [](Value end, double level) {
    return select(less(0, end * level), level / end, std::numeric_limits<float>::max());
  };
  const Value low_scale = scale_for(low, lowest), high_scale = scale_for(high, highest);
  const Value step = select(less(low_scale, high_scale), low / lowest, high / highest);
  const Value scaled = clamp(x * minimum(low_scale, high_scale), lowest, highest);
  const Value level =
      call.text("round_mode", "HALF_TO_EVEN") == "HALF_UP" ? round_half_up(scaled) : unary(Op::Round, scaled);
  return value_of(level, lowest, highest, step, scalar(call.graph(), 0, x.dtype()));
}

constexpr Operator kQuantizationOperators[] = {
    {"FakeQuantWithMinMaxArgs", import_fake_quant_args},
    {"FakeQuantWithMinMaxVars", import_fake_quant_vars},
    {"FakeQuantWithMinMaxVarsPerChannel", import_fake_quant_vars},
    {"QuantizeAndDequantizeV2", import_quantize_and_dequantize},
    {"QuantizeAndDequantizeV3", import_quantize_and_dequantize},
    {"QuantizeAndDequantizeV4", import_quantize_and_dequantize},
};

}  // namespace

Operators quantization_operators() { return kQuantizationOperators; }

}  // namespace kiln::tensorflow
