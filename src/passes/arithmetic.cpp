// Identities of elementwise ops. All hold for NaN, infinity and the sign of zero too.
#include <cmath>

#include "passes/axes.h"
#include "passes/canonical.h"

namespace kiln {
namespace {

bool is_commutative(Op op) { return op == Op::Add || op == Op::Multiply || (op >= Op::Minimum && op <= Op::Equal); }

std::optional<Value> put_constant_second(const Node& node) {
  if (!is_commutative(node.op()) || !node.input(0).is_constant() || node.input(1).is_constant()) return std::nullopt;
  return remake(node, {node.input(1), node.input(0)});
}

/// The number n for which `x op n` is x.
std::optional<double> neutral_element(Op op, DType dtype) {
  switch (op) {
    case Op::Add: return is_float(dtype) ? -0.0 : 0.0;  // -0 + 0 is 0.
    case Op::Subtract:
    case Op::Either:
    case Op::Differ: return 0;
    case Op::Multiply:
    case Op::Divide:
    case Op::Power: return 1;
    case Op::Minimum: return INFINITY;
    case Op::Maximum: return -INFINITY;
    case Op::Both:
    case Op::Equal: return dtype == DType::Bool ? std::optional(1) : std::nullopt;
    default: return std::nullopt;
  }
}

/// The number n for which `x op n` is n.
std::optional<double> absorbing_element(Op op, DType dtype) {
  if (op == Op::Both || (op == Op::Multiply && !is_float(dtype))) return 0;
  return op == Op::Either && dtype == DType::Bool ? std::optional(1) : std::nullopt;
}

std::optional<Value> drop_trivial_operand(const Node& node) {
  if (class_of(node.op()) != OpClass::Elementwise || node.inputs().size() != 2) return std::nullopt;
  const Value x = node.input(0);
  const Shape& shape = node.output().shape();
  if (x == node.input(1) && node.op() >= Op::Minimum && node.op() <= Op::Either) return x;
  const std::optional<double> number = known_scalar(node.input(1));
  if (!number) return std::nullopt;
  const std::optional<double> neutral = neutral_element(node.op(), x.dtype());
  if (number == neutral && std::signbit(*number) == std::signbit(*neutral)) return broadcast_to(x, shape);
  if (number == absorbing_element(node.op(), x.dtype())) return broadcast_to(node.input(1), shape);
  if (node.op() == Op::Equal && x.dtype() == DType::Bool) return broadcast_to(unary(Op::Invert, x), shape);
  return std::nullopt;
}

std::optional<Value> expand_small_power(const Node& node) {
  if (node.op() != Op::Power || node.input(1).rank() != 0) return std::nullopt;
  const Value x = node.input(0);
  const std::optional<double> exponent = known_scalar(node.input(1));
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == -1 && is_float(x.dtype())) return 1 / x;
  return std::nullopt;
}

/// A column times a row has no sum in it.
std::optional<Value> multiply_outer_product(const Node& node) {
  if (node.op() != Op::MatMul || node.input(0).size(-1) != 1 || node.input(1).size(-2) != 1) return std::nullopt;
  return make(node.graph(), Op::Multiply, {node.input(0), with_rank(node.input(1), node.output().rank())});
}

std::optional<Value> cancel_negation(const Node& node) {
  if (node.op() != Op::Negate && node.op() != Op::Invert) return std::nullopt;
  const Node& inner = node.input(0).producer();
  if (inner.op() == node.op()) return inner.input(0);
  const bool is_ordering = inner.op() == Op::Less || inner.op() == Op::LessEqual;
  if (node.op() != Op::Invert || !is_ordering || is_float(inner.input(0).dtype())) return std::nullopt;
  return make(node.graph(), inner.op() == Op::Less ? Op::LessEqual : Op::Less, {inner.input(1), inner.input(0)});
}

std::optional<Value> simplify_select(const Node& node) {
  if (node.op() != Op::Select) return std::nullopt;
  const Value condition = node.input(0), yes = node.input(1), no = node.input(2);
  const Shape& shape = node.output().shape();
  if (const std::optional<double> known = known_scalar(condition)) return broadcast_to(*known != 0 ? yes : no, shape);
  if (yes == no) return broadcast_to(yes, shape);
  if (condition.op() == Op::Invert) return remake(node, {operand_of(condition), no, yes});
  if (yes.op() == Op::Select && operand_of(yes) == condition) {
    return broadcast_to(remake(node, {condition, operand_of(yes, 1), no}), shape);
  }
  if (no.op() == Op::Select && operand_of(no) == condition) {
    return broadcast_to(remake(node, {condition, yes, operand_of(no, 2)}), shape);
  }
  return std::nullopt;
}

bool is_literal_scalar(Value x) { return x.op() == Op::Constant && x.rank() == 0; }

/// f(select(c, a, b)) = select(c, f(a), f(b)) for numbers a and b. A cast of a bool is select(c, 1, 0).
/// Whatever arithmetic a model does to turn a mask into a bias thus ends as one Select.
std::optional<Value> fold_into_choice(const Node& node) {
  if (class_of(node.op()) != OpClass::Elementwise || node.output().is_constant()) return std::nullopt;
  Value condition;
  Values if_true, if_false;
  for (const Value operand : node.inputs()) {
    const Values& parts = operand.producer().inputs();
    const bool is_cast = operand.op() == Op::Cast && parts[0].dtype() == DType::Bool;
    const bool is_choice = operand.op() == Op::Select && is_literal_scalar(parts[1]) && is_literal_scalar(parts[2]);
    if (is_literal_scalar(operand)) {
      if_true.push_back(operand);
      if_false.push_back(operand);
    } else if ((is_cast || is_choice) && (!condition || condition == parts[0])) {
      condition = parts[0];
      if_true.push_back(is_cast ? scalar(node.graph(), 1, operand.dtype()) : parts[1]);
      if_false.push_back(is_cast ? scalar(node.graph(), 0, operand.dtype()) : parts[2]);
    } else {
      return std::nullopt;
    }
  }
  const Value yes = remake(node, if_true), no = remake(node, if_false);
  if (yes == no || yes.dtype() != DType::Bool) return broadcast_to(select(condition, yes, no), condition.shape());
  return known_scalar(yes) == 1 ? condition : unary(Op::Invert, condition);
}

bool is_signed(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }

/// Whether `to` holds every value of `from`, and is the same kind of number.
bool is_widening(DType from, DType to) {
  if (to == DType::Bool || is_float(from) != is_float(to)) return false;
  return byte_size(to) > byte_size(from) && (is_signed(to) || !is_signed(from));
}

std::optional<Value> merge_casts(const Node& node) {
  if (node.op() != Op::Cast || node.input(0).op() != Op::Cast) return std::nullopt;
  const Value x = operand_of(node.input(0));
  if (!is_widening(x.dtype(), node.input(0).dtype())) return std::nullopt;
  return cast(x, node.output().dtype());
}

}  // namespace

Rewrites arithmetic_rewrites() {
  return {put_constant_second, drop_trivial_operand, expand_small_power, multiply_outer_product,
          cancel_negation,     simplify_select,      merge_casts,        fold_into_choice};
}

}  // namespace kiln
