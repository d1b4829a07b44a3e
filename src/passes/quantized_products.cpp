// sum((a - za) sa (w - zw) sw) = sa sw (sum(a w) - za sum(w) - zw sum(a - za))
#include <algorithm>
#include <cmath>

#include "eval/interpreter.h"
#include "ir/view.h"
#include "ops/quantization.h"
#include "passes/axes.h"
#include "passes/quantized.h"
#include "passes/rewrite.h"

namespace kiln {
namespace {

/// How far the levels of u8 lie above those of i8.
constexpr double kSignOffset = 128;

Value real(Value x) { return cast(x, DType::F32); }
Value number(Value beside, double value, DType dtype = DType::F32) { return scalar(beside.graph(), value, dtype); }

template <typename Test>
bool all_elements(Value constant, Test test) {
  const Tensor elements = converted(evaluate_constant(constant), DType::F32);
  return std::ranges::all_of(std::span(elements.data<float>(), elements.count()), test);
}

bool is_zero(Value x) {
  return x.is_constant() && all_elements(x, [](float element) { return element == 0; });
}

/// The bytes that `levels` were widened from, or else `levels`.
Value narrowest(Value levels) {
  if (is_widened_byte(levels)) return operand_of(levels);
  if (!is_strided(levels.op())) return levels;
  return remake(levels.producer(), {narrowest(operand_of(levels))});
}

/// A scale or zero point, after its levels have been moved.
std::optional<Value> moved_parameter(const Node& move, Value parameter) {
  if (parameter.count() == 1) return reshape(parameter, {});
  const Attributes& attributes = move.attributes();
  switch (move.op()) {
    case Op::Reshape: return reshape_operand(parameter, move.input(0).shape(), move.output().shape());
    case Op::Transpose: return permuted(parameter, attributes.integers("permutation"));
    case Op::Slice:
      return slice_operand(parameter, attributes.sizes("starts"), attributes.integers("steps"), move.output().shape());
    case Op::Pad:
      for (int axis = 0; axis < parameter.rank(); ++axis) {
        const bool is_padded = attributes.sizes("before")[axis] != 0 || attributes.sizes("after")[axis] != 0;
        if (is_padded && parameter.size(axis) != 1) return std::nullopt;
      }
      return parameter;
    default: return parameter;
  }
}

std::optional<Quantized> as_quantized(Value x);

std::optional<Quantized> as_moved(const Node& move) {
  const std::optional<Quantized> source = as_quantized(move.input(0));
  if (!source) return std::nullopt;
  Values operands{source->levels};
  if (move.op() == Op::Pad) {
    const bool is_uniform = source->zero_point.count() == 1;
    if (known_scalar(move.input(1)) != 0 || !(is_uniform || is_zero(source->zero_point))) return std::nullopt;
    operands.push_back(cast(is_uniform ? reshape(source->zero_point, {}) : move.input(1), source->levels.dtype()));
  }
  const std::optional<Value> scale = moved_parameter(move, source->scale);
  const std::optional<Value> zero_point = moved_parameter(move, source->zero_point);
  if (!scale || !zero_point) return std::nullopt;
  return Quantized{remake(move, operands), *scale, *zero_point};
}

/// Weights that were merged side by side.
std::optional<Quantized> as_joined(const Node& join) {
  const int64_t axis = join.attributes().integer("axis");
  Values levels, scales, zero_points;
  for (const Value part : join.inputs()) {
    const std::optional<Quantized> source = as_quantized(part);
    if (!source || (!levels.empty() && source->levels.dtype() != levels.front().dtype())) return std::nullopt;
    Shape line(part.rank(), 1);
    line[axis] = part.size(axis);
    if (broadcast_shapes(line, broadcast_shapes(source->scale.shape(), source->zero_point.shape())) != line)
      return std::nullopt;
    levels.push_back(source->levels);
    scales.push_back(expand(source->scale, line));
    zero_points.push_back(expand(source->zero_point, line));
  }
  return Quantized{concat(levels, axis), concat(scales, axis), concat(zero_points, axis)};
}

/// Its scale and zero point are f32.
std::optional<Quantized> as_quantized(Value x) {
  const Node& node = x.producer();
  if (is_strided(node.op()) || node.op() == Op::Pad) return as_moved(node);
  if (node.op() == Op::Concat && x.is_constant()) return as_joined(node);
  if (node.inputs().empty() || node.input(0).shape() != x.shape()) return std::nullopt;
  if (node.op() == Op::Dequantize) return Quantized{narrowest(node.input(0)), node.input(1), node.input(2)};
  if (node.op() != Op::Cast && (node.op() != Op::Multiply || !x.is_constant())) return std::nullopt;
  std::optional<Quantized> source = as_quantized(node.input(0));
  if (source && node.op() == Op::Multiply) {
    source->scale = source->scale * real(node.input(1));
  } else if (source && (known_scalar(source->scale) != 1 || (x.dtype() != DType::I32 && x.dtype() != DType::F32))) {
    return std::nullopt;
  }
  return source;
}

/// The same numbers as i8 in place of u8, or the reverse.
Quantized with_other_sign(const Quantized& x) {
  const bool is_signed = x.levels.dtype() == DType::I8;
  const double offset = is_signed ? kSignOffset : -kSignOffset;
  const Attributes type{{"dtype", is_signed ? DType::U8 : DType::I8}};
  const Node& source = x.levels.producer();
  const Values operands = source.op() == Op::Quantize
                              ? Values{source.input(0), source.input(1), source.input(2) + offset}
                              : Values{real(x.levels), number(x.levels, 1), number(x.levels, offset)};
  return {elementwise(Op::Quantize, operands, type), x.scale, x.zero_point + offset};
}

/// Integers become unsigned, unless that would move a zero point away from 0 and the target can do without.
std::optional<Value> choose_sign(const Node& node, bool takes_signed) {
  if (node.op() != Op::Dequantize || node.output().is_constant()) return std::nullopt;
  const Value levels = narrowest(node.input(0));
  const std::optional<double> zero_point = known_scalar(node.input(2));
  const bool changes = levels.dtype() == DType::I8
                           ? !takes_signed || zero_point == -kSignOffset
                           : levels.dtype() == DType::U8 && takes_signed && zero_point == kSignOffset;
  if (!changes) return std::nullopt;
  const Quantized other = with_other_sign({levels, node.input(1), node.input(2)});
  return dequantize(other.levels, other.scale, other.zero_point);
}

/// As i8 or f8, with a scale and zero point that are shaped to run along the result's last axis.
std::optional<Quantized> weights_of(const Node& product) {
  std::optional<Quantized> weights = as_quantized(product.input(1));
  if (!weights) return std::nullopt;
  for (Value* parameter : {&weights->scale, &weights->zero_point}) {
    if (parameter->count() != 1 && parameter->count() != parameter->size(product.op() == Op::Conv ? 0 : 1))
      return std::nullopt;
    *parameter = reshape(*parameter, parameter->count() == 1 ? Shape() : Shape{parameter->count()});
  }
  if (weights->levels.dtype() == DType::U8) return with_other_sign(*weights);
  if (is_byte(weights->levels.dtype())) return weights;
  const auto fits = [](float level) { return level == std::trunc(level) && level >= -128 && level <= 127; };
  if (!all_elements(weights->levels, fits)) return std::nullopt;
  weights->levels = cast(weights->levels, DType::I8);
  return weights;
}

/// The product of levels. A convolution's padding stands for zeros, so it is made of the zero point.
Value product_of_levels(const Node& product, const Quantized& left, Value weights) {
  if (product.op() == Op::MatMul || is_zero(left.zero_point))
    return remake(product, {real(left.levels), real(weights)});
  Window window = Window::from(product.attributes());
  const auto take = [&](Shape& amounts) {
    Shape all{0};
    for (Size& amount : amounts) all.push_back(std::exchange(amount, 0));
    all.emplace_back(0);
    return all;
  };
  const Value padded =
      pad(left.levels, take(window.before), take(window.after), cast(left.zero_point, left.levels.dtype()));
  return conv(real(padded), real(weights), window);
}

/// What the product would be with one column of ones for its weights.
Value row_sums(const Node& product, Value x) {
  const Value sums = reduce(Op::Add, x, {-1});
  if (product.op() == Op::MatMul) return sums;
  const Shape& filter = product.input(1).shape();
  return pool(Op::Add, sums, evaluate(std::span(filter).subspan(1, filter.size() - 2)),
              Window::from(product.attributes()));
}

Value column_sums(const Node& product, Value weights) {
  const Size columns = product.output().size(-1);
  const bool is_conv = product.op() == Op::Conv;
  const Value matrix = is_conv ? reshape(weights, {columns, floor_divide(weights.count(), columns)}) : weights;
  return reshape(reduce(Op::Add, real(matrix), {is_conv ? 1 : 0}), {columns});
}

/// Replaces `result`, which is the product as f32, and the scales and shifts that follow it.
bool replace_product(const Node& product, Value result, const Target& target) {
  std::optional<Quantized> left = as_quantized(product.input(0));
  if (!left || left->zero_point.count() != 1 || left->scale.count() != 1 ||
      !takes_bytes(product, left->levels.dtype(), target)) {
    return false;
  }
  const std::optional<Quantized> right = weights_of(product);
  if (!right || is_float(right->levels.dtype()) != is_float(left->levels.dtype())) return false;
  left->zero_point = reshape(left->zero_point, {});

  Value scale = reshape(left->scale, {}) * right->scale;
  Value shift =
      is_zero(left->zero_point) ? number(result, 0) : -left->zero_point * column_sums(product, right->levels) * scale;
  while (const Node* user = only_user(result)) {
    if (user->op() != Op::Add && user->op() != Op::Multiply) break;
    const Value other = user->input(user->input(0) == result ? 1 : 0);
    if (!is_column_constant(other, result)) break;
    shift = binary(user->op(), shift, other);
    if (user->op() == Op::Multiply) scale = scale * other;
    result = user->output();
  }
  Value sum = product_of_levels(product, *left, right->levels) * scale + shift;
  if (!is_zero(right->zero_point)) {
    sum = sum - row_sums(product, dequantize(left->levels, number(result, 1), left->zero_point)) *
                    (right->zero_point * scale);
  }
  substitute(result, sum);
  return true;
}

/// The product as f32. That of integers counts if it is only ever cast, and its operands are levels.
Value real_result(const Node& product) {
  const Value result = product.output();
  if (result.dtype() == DType::F32) return result;
  const Node* user = only_user(result);
  const bool is_cast = user != nullptr && user->op() == Op::Cast && user->output().dtype() == DType::F32;
  return is_cast && as_quantized(product.input(0)) && as_quantized(product.input(1)) ? user->output() : Value();
}

}  // namespace

bool has_plain_weights(const Node& node) {
  const bool is_plain = is_projection(node) || (node.op() == Op::Conv && node.attributes().integer("groups") == 1);
  return is_plain && node.input(1).is_constant() && node.input(1).count() != 0 && !node.input(0).is_constant();
}

bool takes_bytes(const Node& product, DType left, const Target& target) {
  return has_plain_weights(product) && is_byte(left) && target.multiplies_bytes &&
         target.multiplies_bytes(product, left) && !(target.keeps_wide && target.keeps_wide(product));
}

bool is_widened_byte(Value x) {
  return x.op() == Op::Cast && x.dtype() == DType::F32 && is_byte(operand_of(x).dtype());
}

bool is_column_constant(Value x, Value result) {
  return x != result && x.rank() <= result.rank() &&
         (x.count() == 1 || (x.is_constant() && x.count() == x.size(-1) && x.size(-1) == result.size(-1)));
}

bool multiply_levels(Graph& graph, const Target& target) {
  const auto any_takes = [&](DType left) {
    return std::ranges::any_of(graph.nodes(), [&](const Node* node) { return takes_bytes(*node, left, target); });
  };
  if (any_takes(DType::U8)) {
    const bool takes_signed = any_takes(DType::I8);
    rewrite(graph, "signs", {[&](const Node& node) { return choose_sign(node, takes_signed); }});
  }
  bool made_any = false;
  for (const Node* node : graph.nodes()) {
    if (node->is_erased() || (node->op() != Op::MatMul && node->op() != Op::Conv)) continue;
    const int first_id = graph.next_id();
    graph.set_origin(node->origin());
    const Value result = real_result(*node);
    if (result && replace_product(*node, result, target)) {
      made_any = true;
    } else if (result && result != node->output()) {
      substitute(result, remake(*node, {real(node->input(0)), real(node->input(1))}));
    }
    graph.erase_dead(first_id);
  }
  return made_any;
}

void lower_quantization(Graph& graph, const Target& target) {
  const auto is_quantization = [](const Node* node) {
    return node->op() == Op::Quantize || node->op() == Op::Dequantize;
  };
  if (std::ranges::any_of(graph.nodes(), is_quantization))
    spell_out_quantization(graph, multiply_levels(graph, target));
}

}  // namespace kiln
