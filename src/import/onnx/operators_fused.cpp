// The layers of the domain com.microsoft that ONNX Runtime's optimisers fuse. They are taken apart, and fused our way.
#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/digits.h"
#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/products.h"
#include "ops/shapes.h"
#include "ops/windows.h"

namespace kiln::onnx {
namespace {

Value plus_optional(Call& call, Value x, size_t index) { return call.has_input(index) ? x + call.input(index) : x; }

/// With the scale in one input, and if `centred` perhaps a bias in the next.
Value layer_norm(Call& call, Value x, size_t scale, bool centred) {
  const Value scaled = normalize(x, {-1}, call.real("epsilon", 1e-12F), centred) * call.input(scale);
  return centred ? plus_optional(call, scaled, scale + 1) : scaled;
}

template <bool centred>
Values import_skip_layer_norm(Call& call) {
  const Value sum = plus_optional(call, call.input(0), centred ? 4 : 3) + call.input(1);
  const Values statistics = layer_statistics(sum, {-1}, call.real("epsilon", 1e-12F), centred);
  return {layer_norm(call, sum, 2, centred), statistics[0], statistics[1], sum};
}

Values import_embed_layer_norm(Call& call) {
  enum Input { Words, Segments, WordTable, PositionTable, SegmentTable, Scale, Bias, Mask, Positions };
  call.ignore({"mask_index_type"});
  const Value words = call.input(Words);
  const Value positions = call.has_input(Positions) ? call.input(Positions) : positions_along(words, 1);
  Value sum = gather(call.input(WordTable), words, 0) + gather(call.input(PositionTable), positions, 0);
  if (call.has_input(Segments)) sum = sum + gather(call.input(SegmentTable), call.input(Segments), 0);
  const Value mask =
      call.has_input(Mask) ? call.input(Mask) : expand(scalar(call.graph(), 0, DType::I32), words.shape());
  return {layer_norm(call, sum, Scale, true), squeeze(reduce(Op::Add, cast(equal(mask, 1), DType::I32), {1}), {1}),
          sum};
}

Value import_bias_split_gelu(Call& call) {
  const Value x = call.input(0) + call.input(1);
  const Values halves = split(x, -1, Shape(2, floor_divide(x.size(-1), 2)));
  return halves[0] * gelu(halves[1], false);
}

Value group_norm_of(Call& call, Value x) {
  const bool is_last = call.flag("channels_last", true);
  Value y = group_norm(is_last ? channels_first(x) : x, call.integer("groups"), call.real("epsilon", 1e-5F));
  y = scale_channels(y, call.input(1), call.input(2));
  if (call.flag("activation")) y = y * sigmoid(y);
  return is_last ? channels_last(y) : y;
}

Values import_skip_group_norm(Call& call) {
  const Value skip = call.input(3);
  const Value sum = plus_optional(call, call.input(0) + (skip.rank() == 2 ? unsqueeze(skip, {1, 2}) : skip), 4);
  return {group_norm_of(call, sum), sum};
}

Value import_fused_matmul(Call& call) {
  const auto operand = [&](size_t index, std::string_view batch_flag, std::string_view flag) {
    Value x = call.input(index);
    if (call.flag(batch_flag) && x.rank() > 2) x = move_axis(x, 0, -2);
    return call.flag(flag) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Value product = matmul_any_rank(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? product : product * alpha;
}

Value activated(Call& call, Value x, std::vector<double> parameters) {
  parameters.resize(2);
  const std::string_view name = call.text("activation");
  if (name == "Relu") return relu(x);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "HardSwish") return hard_swish(x);
  if (name == "LeakyRelu") return leaky_relu(x, parameters[0]);
  if (name == "Clip") return clamp(x, parameters[0], parameters[1]);
  if (name == "HardSigmoid") return hard_sigmoid(x, parameters[0], parameters[1]);
  if (name == "Elu") return elu(x, parameters[0]);
  if (name == "Softplus") return softplus(x);
  if (name == "Softsign") return softsign(x);
  fail("the activation \"{}\" is not supported", name);
}

Value import_fused_gemm(Call& call) {
  return activated(call, convert_as(call, "", "Gemm"),
                   {call.real("activation_alpha", 0), call.real("activation_beta", 0)});
}

Value import_fused_conv(Call& call) {
  const Value y = plus_optional(call, convert_as(call, "", "Conv"), 3);
  if (!call.has("activation")) return y;
  return activated(call, y, call.has("activation_params") ? call.reals("activation_params") : std::vector<double>());
}

/// The numbers of `bits` each that are packed into the bytes of each row, lowest first.
Value unpacked(Value bytes, int64_t bits) {
  if (bytes.dtype() != DType::U8) fail("packed numbers must be uint8, not {}", bytes.dtype());
  return to_digits(bytes, int64_t{1} << bits, 8 / bits);
}

Value import_matmul_n_bits(Call& call) {
  enum Input { Left, Levels, Scales, ZeroPoints, Groups, Bias };
  call.ignore({"accuracy_level"});
  const int64_t depth = call.integer("K"), columns = call.integer("N"), bits = call.integer("bits", 4);
  const int64_t block = call.integer("block_size");
  if (block < 1 || columns < 1 || (bits != 2 && bits != 4 && bits != 8)) {
    fail("{} columns in blocks of {} numbers of {} bits are not supported", columns, block, bits);
  }
  if (call.has_input(Groups)) fail("g_idx is not supported");
  const DType dtype = call.input(Left).dtype();
  const auto by_column = [&](size_t index) { return reshape_inferring(call.input(index), {columns, -1}, false); };
  const Value scales = unsqueeze(by_column(Scales), {2});
  Value zero = scalar(call.graph(), 1 << (bits - 1), dtype);
  if (call.has_input(ZeroPoints)) {
    zero = is_float(call.input(ZeroPoints).dtype()) ? by_column(ZeroPoints) : unpacked(by_column(ZeroPoints), bits);
    zero = unsqueeze(cast(slice_axis(zero, 1, 0, scales.size(1)), dtype), {2});
  }
  const Value levels = split_axis(unpacked(by_column(Levels), bits), 1, {scales.size(1), block});
  const Value weights = slice_axis(merge_axes((cast(levels, dtype) - zero) * scales, 1, 3), 1, 0, depth);
  return plus_optional(call, matmul_any_rank(call.input(Left), transpose(weights, {1, 0})), Bias);
}

constexpr Operator kFusedOperators[] = {
    {"BiasAdd", [](Call& call) { return call.input(0) + call.input(1) + call.input(2); }},
    {"BiasGelu", [](Call& call) { return gelu(call.input(0) + call.input(1), false); }},
    {"BiasSplitGelu", import_bias_split_gelu},
    {"EmbedLayerNormalization", import_embed_layer_norm},
    {"FastGelu", [](Call& call) { return gelu(plus_optional(call, call.input(0), 1), true); }},
    {"FusedConv", import_fused_conv},
    {"FusedGemm", import_fused_gemm},
    {"FusedMatMul", import_fused_matmul},
    {"Gelu", [](Call& call) { return gelu(call.input(0), false); }},
    {"GemmFastGelu",
     [](Call& call) { return gelu(plus_optional(call, matmul_any_rank(call.input(0), call.input(1)), 2), true); }},
    {"GroupNorm", [](Call& call) { return group_norm_of(call, call.input(0)); }},
    {"MatMulNBits", import_matmul_n_bits},
    {"NhwcConv", import_channels_last_conv},
    {"QuickGelu", [](Call& call) { return call.input(0) * sigmoid(call.input(0) * call.real("alpha", 1.702F)); }},
    {"SkipGroupNorm", import_skip_group_norm},
    {"SkipLayerNormalization", import_skip_layer_norm<true>},
    {"SkipSimplifiedLayerNormalization", import_skip_layer_norm<false>},
};

}  // namespace

Operators fused_operators() { return kFusedOperators; }

}  // namespace kiln::onnx
