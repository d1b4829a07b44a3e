// Every quantised operator is its float counterpart between dequantize and quantize. Lowering finds the products.
#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/digits.h"
#include "ops/gguf.h"
#include "ops/products.h"
#include "ops/quantization.h"
#include "ops/shapes.h"
#include "ops/windows.h"

namespace kiln::onnx {
namespace {

Value spread_over_blocks(Value parameter, Value x, int64_t axis, int64_t block) {
  const int along = normalize_axis(axis, x.rank());
  Shape repeats(x.rank(), 1);
  repeats[along] = block;
  return fitted_to(slice_axis(repeat_elements(parameter, repeats), along, 0, x.size(along)), x.shape());
}

/// A scale or zero point, which is one for the tensor, one for each position on an axis, or one for each block of it.
Value blocked_parameter(Call& call, size_t index) {
  const Value x = call.input(0);
  const Value parameter = call.input(index);
  const int64_t axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (parameter.count() == 1) return reshape(parameter, {});
  if (block == 0) return one_for_each(parameter, x, axis, index == 1 ? "scale" : "zero point");
  return spread_over_blocks(parameter, x, axis, block);
}

Value import_quantize(Call& call) {
  call.ignore({"precision"});
  const int64_t named = call.integer("output_dtype", 0);
  const Value zero_point = call.has_input(2) ? blocked_parameter(call, 2)
                                             : scalar(call.graph(), 0, named == 0 ? DType::U8 : dtype_of(named));
  if (!call.flag("saturate", true) && zero_point.dtype() == DType::F8) fail("it must saturate");
  return quantize(call.input(0), blocked_parameter(call, 1), zero_point);
}

Value import_dequantize(Call& call) {
  call.ignore({"output_dtype"});  // Every choice is computed as f32.
  const Value zero_point = call.has_input(2) ? blocked_parameter(call, 2) : scalar(call.graph(), 0, DType::F32);
  return dequantize(call.input(0), blocked_parameter(call, 1), zero_point);
}

Values import_dynamic_quantize(Call& call) {
  const auto [levels, scale, zero_point] = quantize_dynamically(call.input(0));
  return {levels, scale, zero_point};
}

Coding coding_of(Call& call) {
  if (!call.has("bits")) return {call.integer("radix"), call.integer("group_size")};
  const int64_t bits = call.integer("bits");
  if (bits < 1 || bits > 8) fail("a code has from 1 to 8 bits, not {}", bits);
  return {int64_t{1} << bits};
}

Value import_pack(Call& call) {
  const int64_t axis = call.integer("axis", -1);
  const DType word = dtype_of(call.integer("output_type", 2));
  return move_axis(pack_codes(move_axis(call.input(0), axis, -1), coding_of(call), word), -1, axis);
}

Value import_unpack(Call& call) {
  const int64_t axis = call.integer("axis", -1);
  const Size count = size_input(call, 1, "number of codes");
  return move_axis(unpack_codes(move_axis(call.input(0), axis, -1), coding_of(call), count), -1, axis);
}

Value import_dequantize_packed(Call& call) {
  constexpr std::string_view kFamily = "gguf:";
  const std::string_view name = call.text("format");
  if (!name.starts_with(kFamily)) fail("the format \"{}\" is not supported", name);
  const Value decoded = decode_gguf(call.input(0), name.substr(kFamily.size()), to_shape(call.integers("shape")));
  return convert(decoded, dtype_of(call.integer("output_dtype", 1)));
}

/// The positions of an operand's levels, scale and zero point among the inputs. An absent scale is 1, and zero point 0.
struct Positions {
  size_t levels;
  std::optional<size_t> scale;
  size_t zero_point;
};

constexpr Positions from(size_t first) { return {first, first + 1, first + 2}; }

/// Vectors among the parameters run along `axis`.
Value real_input(Call& call, const Positions& at, int64_t axis = -1) {
  const Value levels = call.input(at.levels);
  const auto parameter = [&](std::optional<size_t> index, double absent, std::string_view role) {
    if (!index || !call.has_input(*index)) return scalar(call.graph(), absent, DType::F32);
    const Value given = call.input(*index);
    if (given.count() == 1) return reshape(given, {});
    return given.rank() == 1 ? one_for_each(given, levels, axis, role) : fitted_to(given, levels.shape());
  };
  return dequantize(levels, parameter(at.scale, 1, "scale"), parameter(at.zero_point, 0, "zero point"));
}

/// Without one, the levels have the first input's type.
Value output_zero_point(Call& call, size_t index) {
  return call.has_input(index) ? call.scalar_input(index) : scalar(call.graph(), 0, call.input(0).dtype());
}

/// The scale is the input at `first`, and the zero point the next.
Value quantized_output(Call& call, Value result, size_t first) {
  return quantize(result, call.scalar_input(first), output_zero_point(call, first + 1));
}

/// A bias in the units of a product's sums, whose operands' scales are the inputs 1 and 4.
Value summed_bias(Call& call, size_t index) {
  return dequantize(call.input(index), call.scalar_input(1) * call.input(4), scalar(call.graph(), 0, DType::F32));
}

Value whole(Value x) { return cast(x, DType::I32); }

Value import_matmul_integer(Call& call) {
  const Value a = whole(real_input(call, {0, {}, 2}, -2)), b = whole(real_input(call, {1, {}, 3}));
  // It must stay one op for lowering to find it.
  return a.rank() > 1 && b.rank() > 1 ? matmul(a, b) : matmul_any_rank(a, b);
}

Value import_conv_integer(Call& call) {
  return channels_first(convolve(call, whole(real_input(call, {0, {}, 2}, 1)), whole(real_input(call, {1, {}, 3}, 0))));
}

Value import_linear_matmul(Call& call) {
  return quantized_output(call, matmul_any_rank(real_input(call, from(0), -2), real_input(call, from(3))), 6);
}

Value import_linear_conv(Call& call) {
  Value result = convolve(call, real_input(call, from(0), 1), real_input(call, from(3), 0));
  if (call.has_input(8)) result = result + one_for_each(summed_bias(call, 8), result, -1, "bias");
  return quantized_output(call, channels_first(result), 6);
}

Value import_quantized_gemm(Call& call) {
  const bool is_turned = call.flag("transB");
  const Value a = real_input(call, from(0)), b = real_input(call, from(3), is_turned ? 0 : 1);
  Value result = matmul(call.flag("transA") ? transpose(a, {1, 0}) : a, is_turned ? transpose(b, {1, 0}) : b);
  if (call.has_input(6)) result = result + fitted_to(summed_bias(call, 6), result.shape());
  result = result * call.real("alpha", 1);
  return call.has_input(7) ? quantized_output(call, result, 7) : result;
}

Value with_bias(Call& call, Value result, size_t index) {
  return call.has_input(index) ? result + one_for_each(flattened(call.input(index)), result, -1, "bias") : result;
}

Value import_dynamic_matmul(Call& call) {
  const auto [levels, scale, zero_point] = quantize_dynamically(call.input(0));
  return with_bias(call, matmul_any_rank(dequantize(levels, scale, zero_point), real_input(call, from(1))), 4);
}

Value import_matmul_to_float(Call& call) {
  return with_bias(call, matmul_any_rank(real_input(call, {0, 2, 4}), real_input(call, {1, 3, 5})), 6);
}

template <Op kOp>
Value import_binary(Call& call) {
  return quantized_output(call, binary(kOp, real_input(call, from(0)), real_input(call, from(3))), 6);
}

Value import_sigmoid(Call& call) { return quantized_output(call, sigmoid(real_input(call, from(0))), 3); }

Value import_leaky_relu(Call& call) {
  return quantized_output(call, leaky_relu(real_input(call, from(0)), call.real("alpha", 0.01)), 3);
}

Value import_quantized_softmax(Call& call) {
  const Value x = real_input(call, from(0));
  const int axis = normalize_axis(call.integer("axis", -1), x.rank());
  const Value rows = call.integer("opset") < 13 ? merge_axes(x, axis, x.rank()) : x;
  return quantized_output(call, reshape(softmax(rows, axis), x.shape()), 3);
}

Value import_global_average(Call& call) {
  const Value x = real_input(call, from(0));
  const int first = call.flag("channels_last") ? 1 : 2;
  return quantized_output(call, mean(x, axes_between(first, first + x.rank() - 2)), 3);
}

Value import_quantized_concat(Call& call) {
  Values parts;
  for (size_t first = 2; call.has_input(first); first += 3) parts.push_back(real_input(call, from(first)));
  return quantized_output(call, concat(parts, call.integer("axis")), 0);
}

Value import_where(Call& call) {
  return quantized_output(call, select(call.input(0), real_input(call, from(1)), real_input(call, from(4))), 7);
}

Value optional_input(Call& call, size_t index) { return call.has_input(index) ? call.input(index) : Value(); }

Value import_quantized_average_pool(Call& call) {
  const bool is_last = call.flag("channels_last");
  const Value x = real_input(call, from(0)), scale = call.scalar_input(3), zero_point = output_zero_point(call, 4);
  call.rebind({is_last ? channels_first(x) : x});
  const Value y = convert_as(call, "", "AveragePool");
  return quantize(is_last ? channels_last(y) : y, scale, zero_point);
}

Values import_quantized_attention(Call& call) {
  call.rebind({real_input(call, {0, 3, 6}), real_input(call, {1, 4, 7}), call.input(2), optional_input(call, 5),
               optional_input(call, 8)});
  return convert_as<Values>(call, "com.microsoft", "Attention");
}

Values import_quantized_embed_layer_norm(Call& call) {
  Values inputs{call.input(0), optional_input(call, 1)};
  for (size_t table = 2; table <= 6; ++table)
    inputs.push_back(call.has_input(table) ? real_input(call, {table, table + 6, table + 11}) : Value());
  inputs.push_back(optional_input(call, 7));
  call.rebind(inputs);
  return convert_as<Values>(call, "com.microsoft", "EmbedLayerNormalization");
}

// The weights are [directions, depth, gates], with parameters for each direction or for each of its gates too.
Values import_dynamic_lstm(Call& call) {
  const auto weights = [&](size_t levels, size_t scale) {
    const auto parameter = [&](size_t index) { return reshape_inferring(call.input(index), {0, -1, 1}, true); };
    return dequantize(transpose(call.input(levels), {0, 2, 1}), parameter(scale), parameter(scale + 1));
  };
  Values inputs{call.input(0), weights(1, 8), weights(2, 10)};
  for (size_t index = 3; index <= 7; ++index) inputs.push_back(optional_input(call, index));
  call.rebind(inputs);
  return convert_as<Values>(call, "", "LSTM");
}

Value import_gather_blocks(Call& call) {
  enum Input { Levels, Indices, Scales, ZeroPoints };
  const int rank = call.input(Levels).rank();
  const int picked = normalize_axis(call.integer("gather_axis", 0), rank);
  const int blocked = normalize_axis(call.integer("quantize_axis", 1), rank);
  const int64_t bits = call.integer("bits", 4), block = call.integer("block_size", 128);
  if (block < 1 || (bits != 2 && bits != 4 && bits != 8))
    fail("blocks of {} numbers of {} bits are not supported", block, bits);
  // Only the rows that are picked are decoded, unless that would break up the blocks.
  const bool is_bytes = call.input(Levels).dtype() == DType::U8;
  const bool picks_first = picked != blocked && !(is_bytes && picked == rank - 1);
  const Value indices = call.input(Indices);
  const auto rows = [&](size_t index) {
    return picks_first ? gather(call.input(index), indices, picked) : call.input(index);
  };
  const auto numbers = [&](size_t index) {
    return is_bytes ? to_digits(rows(index), int64_t{1} << bits, 8 / bits) : rows(index);
  };
  const Value levels = numbers(Levels);
  const int axis = picks_first && blocked > picked ? blocked + indices.rank() - 1 : blocked;
  const Value zero_points = call.has_input(ZeroPoints)
                                ? spread_over_blocks(numbers(ZeroPoints), levels, axis, block)
                                : scalar(call.graph(), is_bytes ? 1 << (bits - 1) : 0, DType::F32);
  const Value decoded = dequantize(levels, spread_over_blocks(rows(Scales), levels, axis, block), zero_points);
  return picks_first ? decoded : gather(decoded, indices, picked);
}

constexpr Operator kQuantizationOperators[] = {
    {"ConvInteger", import_conv_integer},
    {"DequantizeLinear", import_dequantize},
    {"DequantizePacked", import_dequantize_packed},
    {"DynamicQuantizeLinear", import_dynamic_quantize},
    {"MatMulInteger", import_matmul_integer},
    {"Pack", import_pack},
    {"QLinearConv", import_linear_conv},
    {"QLinearMatMul", import_linear_matmul},
    {"QuantizeLinear", import_quantize},
    {"Unpack", import_unpack},
};

constexpr Operator kMicrosoftOperators[] = {
    {"DequantizeLinear", import_dequantize},
    {"DynamicQuantizeLSTM", import_dynamic_lstm},
    {"DynamicQuantizeMatMul", import_dynamic_matmul},
    {"GatherBlockQuantized", import_gather_blocks},
    {"MatMulIntegerToFloat", import_matmul_to_float},
    {"QAttention", import_quantized_attention},
    {"QEmbedLayerNormalization", import_quantized_embed_layer_norm},
    {"QGemm", import_quantized_gemm},
    {"QLinearAdd", import_binary<Op::Add>},
    {"QLinearAveragePool", import_quantized_average_pool},
    {"QLinearConcat", import_quantized_concat},
    {"QLinearGlobalAveragePool", import_global_average},
    {"QLinearLeakyRelu", import_leaky_relu},
    {"QLinearMul", import_binary<Op::Multiply>},
    {"QLinearSigmoid", import_sigmoid},
    {"QLinearSoftmax", import_quantized_softmax},
    {"QLinearWhere", import_where},
    {"QuantizeLinear", import_quantize},
};

}  // namespace

Operators quantization_operators() { return kQuantizationOperators; }
Operators microsoft_quantization_operators() { return kMicrosoftOperators; }

}  // namespace kiln::onnx
