#include "ops/builder_folding.h"

#include <algorithm>
#include <numeric>

#include "eval/interpreter.h"
#include "ops/builder.h"

namespace kiln {
namespace {

bool is_small(Value x) { return is_static(x.shape()) && x.count().constant() <= kMostFoldedElements; }

bool does_nothing(const Node& node) {
  const Attributes& attributes = node.attributes();
  const auto all_equal = [](const auto& list, int64_t value) {
    return std::all_of(list.begin(), list.end(), [&](const auto& item) { return item == value; });
  };
  if (node.inputs().empty() || node.input(0).type() != node.output().type()) return false;
  switch (node.op()) {
    case Op::Cast:
    case Op::Reshape:
    case Op::Expand:
    case Op::Reduce: return true;
    case Op::Transpose:
      return std::is_sorted(attributes.integers("permutation").begin(), attributes.integers("permutation").end());
    case Op::Slice: return all_equal(attributes.sizes("starts"), 0) && all_equal(attributes.integers("steps"), 1);
    case Op::Pad: return all_equal(attributes.sizes("before"), 0);
    case Op::Concat: return node.inputs().size() == 1;
    default: return false;
  }
}

/// 1 or 0 for a comparison that the ranges decide.
std::optional<Size> compare(const Graph& graph, Op op, const Size& a, const Size& b) {
  if (a == b) return op == Op::Less ? 0 : 1;
  Range left = graph.range_of(a);
  Range right = graph.range_of(b);
  if (!a.is_constant() && !b.is_constant()) {
    left = (a - b).range();
    right = {0, 0};
  }
  if (left.high < right.low) return op == Op::Equal ? 0 : 1;
  if (left.low > right.high) return 0;
  if (op == Op::LessEqual && left.high <= right.low) return 1;
  if (op == Op::Less && left.low >= right.high) return 0;
  return std::nullopt;
}

std::optional<Size> apply_to_sizes(const Node& node, const Shape& operands) {
  const Size& a = operands.front();
  const Size& b = operands.back();
  // Integer division truncates, which is the floor only where nothing is negative.
  const auto is_natural = [&] {
    return node.graph().range_of(a).low >= 0 && node.graph().range_of(b).low >= 0 && b != 0;
  };
  switch (node.op()) {
    case Op::Cast: return node.output().dtype() == DType::Bool ? std::nullopt : std::optional(a);
    case Op::Negate: return 0 - a;
    case Op::Absolute: return is_natural() ? a : max(a, 0 - a);
    case Op::Add: return a + b;
    case Op::Subtract: return a - b;
    case Op::Multiply: return a * b;
    case Op::Minimum: return min(a, b);
    case Op::Maximum: return max(a, b);
    case Op::Divide:
      if (is_natural()) return floor_divide(a, b);
      if (b.range().low < 1) return std::nullopt;
      return floor_divide(max(a, 0), b) - floor_divide(max(0 - a, 0), b);
    case Op::Remainder: return is_natural() ? std::optional(modulo(a, b)) : std::nullopt;
    case Op::Equal:
    case Op::Less:
    case Op::LessEqual: return compare(node.graph(), node.op(), a, b);
    case Op::Select: return a == 1 ? operands[1] : b;
    default: return std::nullopt;
  }
}

Tensor positions(Value x, int64_t first) {
  Tensor tensor(DType::I64, evaluate(x.shape()));
  std::iota(tensor.data<int64_t>(), tensor.data<int64_t>() + tensor.count(), first);
  return tensor;
}

/// The interpreter moves the positions of the sizes, which tells where each one lands.
std::optional<Shape> move_sizes(const Node& node, const std::vector<Shape>& operands) {
  Shape pool;
  std::vector<Tensor> inputs;
  for (size_t index = 0; index < operands.size(); ++index) {
    if (node.op() == Op::Gather && index == 1) {
      if (!node.input(1).is_constant()) return std::nullopt;
      inputs.push_back(evaluate_constant(node.input(1)));
    } else {
      inputs.push_back(positions(node.input(index), std::ssize(pool)));
      pool.insert(pool.end(), operands[index].begin(), operands[index].end());
    }
  }
  for (const auto& [name, attribute] : node.attributes().entries()) {
    if (const Shape* list = std::get_if<Shape>(&attribute); list != nullptr && !is_static(*list)) return std::nullopt;
  }
  Bindings none;
  const Tensor moved = evaluate(node, inputs, none).front();
  Shape result;
  for (int64_t index = 0; index < moved.count(); ++index) result.push_back(pool[moved.integer(index)]);
  return result;
}

std::optional<Shape> compute_sizes(const Node& node, const std::vector<Shape>& operands) {
  if (class_of(node.op()) == OpClass::Movement) return move_sizes(node, operands);
  const int64_t count = node.output().count().constant();
  if (node.op() == Op::Reduce && count == 1 && node.attributes().op("combine") == Op::Multiply) {
    return Shape{product(operands[0])};
  }
  if (class_of(node.op()) != OpClass::Elementwise) return std::nullopt;
  Shape result;
  for (int64_t index = 0; index < count; ++index) {
    Shape elements;
    for (const Shape& operand : operands) {
      if (operand.size() != 1 && std::ssize(operand) != count) return std::nullopt;
      elements.push_back(operand[operand.size() == 1 ? 0 : index]);
    }
    std::optional<Size> element = apply_to_sizes(node, elements);
    if (!element) return std::nullopt;
    result.push_back(*std::move(element));
  }
  return result;
}

std::optional<Value> fold_sizes(const Node& node) {
  const Type& type = node.output().type();
  if (type.dtype != DType::I64 && type.dtype != DType::I32 && type.dtype != DType::Bool) return std::nullopt;
  const auto is_sizes = [](Value input) { return input.op() == Op::Sizes; };
  if (std::none_of(node.inputs().begin(), node.inputs().end(), is_sizes)) return std::nullopt;
  std::vector<Shape> operands;
  for (const Value input : node.inputs()) {
    std::optional<Shape> known = known_sizes(input);
    if (!known) return std::nullopt;
    operands.push_back(*std::move(known));
  }
  std::optional<Shape> result = compute_sizes(node, operands);
  if (!result) return std::nullopt;
  return tensor_of_sizes(node.graph(), *std::move(result), type);
}

}  // namespace

std::optional<Value> fold(const Node& node) {
  if (does_nothing(node)) return node.input(0);
  if (node.op() == Op::Constant || node.op() == Op::Weight || node.op() == Op::Fused || !is_small(node.output())) {
    return std::nullopt;
  }
  const auto is_literal = [](Value input) { return input.op() == Op::Constant; };
  if (node.output().is_constant() && std::all_of(node.inputs().begin(), node.inputs().end(), is_literal)) {
    return constant(node.graph(), evaluate_constant(node.output()));
  }
  return fold_sizes(node);
}

Value tensor_of_sizes(Graph& graph, Shape values, const Type& type) {
  if (is_static(values))
    return constant(graph, Tensor::from_integers(type.dtype, evaluate(type.shape), evaluate(values)));
  return graph.add(Op::Sizes, {}, {{"values", std::move(values)}, {"shape", type.shape}, {"dtype", type.dtype}})
      .output();
}

std::optional<Shape> known_sizes(Value x) {
  if (x.op() == Op::Sizes) return x.producer().attributes().sizes("values");
  if (is_float(x.dtype()) || !x.is_constant() || !is_small(x)) return std::nullopt;
  const Tensor elements = evaluate_constant(x);
  Shape values;
  for (int64_t index = 0; index < elements.count(); ++index) values.emplace_back(elements.integer(index));
  return values;
}

std::optional<double> known_scalar(Value x) {
  while (x.op() >= Op::Reshape && x.op() <= Op::Slice) x = x.producer().input(0);
  if (x.op() != Op::Constant || x.count() == 0) return std::nullopt;
  const Tensor& elements = x.producer().attributes().tensor();
  for (int64_t index = 1; index < elements.count(); ++index) {
    if (elements.real(index) != elements.real(0)) return std::nullopt;
  }
  return elements.real(0);
}

}  // namespace kiln
