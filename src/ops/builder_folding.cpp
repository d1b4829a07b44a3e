#include "ops/builder_folding.h"

#include <algorithm>

#include "eval/interpreter.h"
#include "ops/builder.h"
#include "ops/fractions.h"

namespace kiln {
namespace {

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

std::optional<Value> fold_sizes(const Node& node) {
  const Type& type = node.output().type();
  if (type.dtype != DType::I64 && type.dtype != DType::I32 && type.dtype != DType::Bool) return std::nullopt;
  if (node.output().is_constant()) return std::nullopt;
  std::optional<Shape> values = known_sizes(node.output());
  if (!values || (type.dtype == DType::Bool && !is_static(*values))) return std::nullopt;
  return tensor_of_sizes(node.graph(), *std::move(values), type);
}

}  // namespace

bool is_small(Value x) { return is_static(x.shape()) && x.count().constant() <= kMostFoldedElements; }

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
  const std::optional<Fractions> elements = is_float(x.dtype()) ? std::nullopt : known_fractions(x);
  if (!elements) return std::nullopt;
  Shape values;
  for (const Fraction& element : *elements) values.push_back(element.numerator);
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
