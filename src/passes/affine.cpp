// Constant scales and shifts, as batch normalisation leaves them. What is folded stays a graph over the weights.
#include <algorithm>
#include <cmath>

#include "passes/axes.h"
#include "passes/canonical.h"

namespace kiln {
namespace {

/// x * constant or x + constant
struct Step {
  Op op;
  Value x;
  Value constant;
};

bool is_affine(const Node& node) {
  return node.op() >= Op::Add && node.op() <= Op::Divide && is_float(node.output().dtype()) &&
         !node.input(0).is_constant() && node.input(1).is_constant() &&
         !is_broadcast(node.input(0), node.output().shape());
}

/// Numbers near the ends of the range are masks or probes, and combining them would overflow or underflow.
bool is_moderate(Value constant) {
  while (class_of(constant.op()) == OpClass::Movement) constant = operand_of(constant);
  if (constant.op() != Op::Constant) return true;
  const Tensor& elements = constant.producer().attributes().tensor();
  for (int64_t index = 0; index < elements.count(); ++index) {
    if (!(std::abs(elements.real(index)) < 1e15)) return false;
  }
  return true;
}

/// Whether the result is about to be rounded to integers, which makes a whole step of an error in the last bit.
bool is_rounded(Value x) {
  return std::ranges::any_of(x.users(), [](const Node* user) {
    return (user->op() >= Op::Floor && user->op() <= Op::Round) ||
           (user->op() == Op::Cast && !is_float(user->output().dtype()));
  });
}

bool is_rounded_soon(Value x) {
  for (int step = 0; step < 4 && !is_rounded(x); ++step) {
    const Node* user = only_user(x);
    if (user == nullptr || !is_affine(*user)) return false;
    x = user->output();
  }
  return is_rounded(x);
}

std::optional<Step> as_step(const Node& node) {
  if (!is_affine(node) || !is_moderate(node.input(1)) || is_rounded_soon(node.output())) return std::nullopt;
  const Value x = node.input(0), constant = node.input(1);
  if (node.op() == Op::Subtract) return Step{Op::Add, x, -constant};
  if (node.op() != Op::Divide) return Step{node.op(), x, constant};
  const Value reciprocal = 1 / constant;
  return is_moderate(reciprocal) ? std::optional(Step{Op::Multiply, x, reciprocal}) : std::nullopt;
}

std::optional<Value> collapse_steps(const Node& node) {
  if (!is_affine(node) || !is_affine(node.input(0).producer()) || !node.input(0).has_one_user()) return std::nullopt;
  const std::optional<Step> outer = as_step(node), inner = as_step(node.input(0).producer());
  if (!outer || !inner) return std::nullopt;
  const Value a = inner->constant, b = outer->constant;
  // Steps by plain numbers cost next to nothing, and are often coordinates that must come out exactly.
  const bool are_numbers = a.rank() == 0 && b.rank() == 0;
  const Size combined = product(broadcast_shapes(a.shape(), b.shape()));
  if (are_numbers || (combined != a.count() && combined != b.count())) return std::nullopt;
  if (inner->op == outer->op) return binary(inner->op, inner->x, binary(inner->op, a, b));
  if (outer->op == Op::Multiply) return inner->x * b + a * b;
  return std::nullopt;
}

std::optional<Value> fold_scale_into_weights(const Node& node) {
  if (!is_affine(node) || !node.input(0).has_one_user()) return std::nullopt;
  const Node& product = node.input(0).producer();
  const bool is_convolution = product.op() == Op::Conv || product.op() == Op::ConvTranspose;
  if ((!is_convolution && !is_projection(product)) || !product.input(1).is_constant()) return std::nullopt;
  const std::optional<Step> step = as_step(node);
  if (!step || step->op != Op::Multiply) return std::nullopt;
  const Value weights = product.input(1), scale = step->constant;
  if (scale.rank() > 0 && scale.count() != scale.size(-1)) return std::nullopt;
  Shape shape(weights.rank(), 1);
  (is_convolution ? shape.front() : shape.back()) = scale.count();
  // The new product stands for the model's product, not for its scaling.
  node.graph().set_origin(product.origin());
  return remake(product, {product.input(0), weights * reshape(scale, shape)});
}

/// Centring removes a shift that is the same along the centred axes, such as a bias before instance normalisation.
std::optional<Value> drop_shift_before_centring(const Node& node) {
  if (node.op() != Op::Normalize || node.attributes().integer("centred") == 0) return std::nullopt;
  const std::optional<Step> step = as_step(node.input(0).producer());
  if (!step || step->op != Op::Add || !node.input(0).has_one_user()) return std::nullopt;
  const Shape shape = with_rank(step->constant, node.output().rank()).shape();
  if (product(permute(shape, node.attributes().integers("axes"))) != 1) return std::nullopt;
  return remake(node, {step->x});
}

}  // namespace

void fold_affine_steps(Graph& graph) {
  // In this order, each weight is scaled once.
  rewrite(graph, "affine", {collapse_steps, drop_shift_before_centring});
  rewrite(graph, "affine", {fold_scale_into_weights});
}

}  // namespace kiln
