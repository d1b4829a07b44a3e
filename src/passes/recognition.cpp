// Finds GELU, softmax and normalisation by what they compute, however the products in them are associated.
#include "ops/composites.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/axes.h"
#include "passes/canonical.h"

namespace kiln {
namespace {

constexpr int kDeepestExpression = 8;

/// Models round their constants to float, some from six decimal digits.
bool is_near(double a, double b) { return std::abs(a - b) <= 5e-6 * std::abs(b); }

std::optional<double> number_in(Value x) { return x.rank() == 0 ? known_scalar(x) : std::nullopt; }

bool is_product(const Node& node) {
  return (node.op() == Op::Multiply || node.op() == Op::Divide) && is_float(node.output().dtype());
}

/// coefficient * product(above) / product(below)
struct Product {
  double coefficient = 1;
  Values above;
  Values below;

  /// Takes apart the node, and the products in it that nothing else reads.
  explicit Product(const Node& node) { add_operands(node, false, 0); }

  /// The product once `replacement` has taken the place of the factors that were removed from it.
  Value times(Value replacement) const {
    Graph& graph = replacement.graph();
    for (const Value factor : above) replacement = make(graph, Op::Multiply, {replacement, factor});
    for (const Value factor : below) replacement = make(graph, Op::Divide, {replacement, factor});
    return is_near(coefficient, 1) ? replacement : replacement * coefficient;
  }

 private:
  void add_operands(const Node& node, bool divides, int depth) {
    add(node.input(0), divides, depth);
    add(node.input(1), divides != (node.op() == Op::Divide), depth);
  }

  void add(Value x, bool divides, int depth) {
    if (const std::optional<double> number = number_in(x); number && std::isnormal(*number)) {
      coefficient = divides ? coefficient / *number : coefficient * *number;
    } else if (is_product(x.producer()) && x.users().size() == 1 && !x.is_output() && !x.is_constant() &&
               depth < kDeepestExpression) {
      add_operands(x.producer(), divides, depth + 1);
    } else {
      (divides ? below : above).push_back(x);
    }
  }
};

/// Removes one occurrence, if there is one.
bool take(Values& factors, Value wanted) {
  const auto found = std::ranges::find(factors, wanted);
  if (found == factors.end()) return false;
  factors.erase(found);
  return true;
}

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply_cubics(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

std::optional<Cubic> cubic_in(Value x, Value expression, int depth = 0) {
  if (expression == x) return Cubic{0, 1};
  if (const std::optional<double> number = number_in(expression)) return Cubic{*number};
  const Op op = expression.op();
  const bool is_arithmetic = op == Op::Add || op == Op::Negate || is_product(expression.producer());
  if (depth == kDeepestExpression || !is_arithmetic) return std::nullopt;
  std::optional<Cubic> a = cubic_in(x, operand_of(expression, 0), depth + 1);
  if (a && op == Op::Negate) return multiply_cubics(*a, {-1});
  const std::optional<Cubic> b = a ? cubic_in(x, operand_of(expression, 1), depth + 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (op == Op::Multiply) return multiply_cubics(*a, *b);
  if (op == Op::Divide) return *b == Cubic{b->front()} ? multiply_cubics(*a, {1 / b->front()}) : std::nullopt;
  std::ranges::transform(*a, *b, a->begin(), std::plus());
  return a;
}

bool matches(const std::optional<Cubic>& found, const Cubic& wanted) {
  return found && std::ranges::equal(*found, wanted, is_near);
}

/// gelu(x) = x/2 * (1 + curve), where the curve is erf(x / sqrt(2)) or tanh(sqrt(2/pi) * (x + 0.044715 x^3)).
std::optional<Value> find_gelu(const Node& node) {
  if (!is_product(node)) return std::nullopt;
  // The half may come last, so wait for the whole product.
  const Node* user = only_user(node.output());
  if (user != nullptr && is_product(*user) && node.output().users().size() == 1) return std::nullopt;
  Product product(node);
  for (const Value gate : Values(product.above)) {
    if (gate.op() != Op::Add) continue;
    Value curve = operand_of(gate);
    if (is_product(curve.producer())) curve = operand_of(curve);
    if (curve.op() != Op::Erf && curve.op() != Op::Tanh) continue;
    const std::optional<Cubic> line = cubic_in(curve, gate);
    if (!line || !std::isnormal(line->front()) || !matches(line, {line->front(), line->front()})) continue;
    const double slope = std::sqrt(2 / std::numbers::pi);
    const Cubic argument =
        curve.op() == Op::Erf ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, slope, 0, slope * 0.044715};
    for (const Value x : Values(product.above)) {
      if (!matches(cubic_in(x, operand_of(curve)), argument)) continue;
      take(product.above, gate);
      take(product.above, x);
      product.coefficient *= 2 * line->front();
      return product.times(gelu(x, curve.op() == Op::Tanh));
    }
  }
  return std::nullopt;
}

/// Elements of `x`, combined along `axes`.
struct Reduction {
  Value x;
  Integers axes;
  bool operator==(const Reduction&) const = default;
};

std::optional<Reduction> as_reduction(Value value, Op combine) {
  const Attributes& attributes = value.producer().attributes();
  if (value.op() != Op::Reduce || attributes.op("combine") != combine) return std::nullopt;
  return Reduction{operand_of(value), attributes.integers("axes")};
}

/// x, if the value is x - max(x) along the axis.
std::optional<Value> before_shift(Value shifted, int64_t axis) {
  if (shifted.op() != Op::Subtract) return std::nullopt;
  const Value x = operand_of(shifted);
  return as_reduction(operand_of(shifted, 1), Op::Maximum) == Reduction{x, {axis}} ? std::optional(x) : std::nullopt;
}

/// Without the shift by the maximum, the quotient overflows where softmax does not. That form stays as it is.
std::optional<Value> find_softmax(const Node& node) {
  if (node.op() == Op::Softmax) {
    const std::optional<Value> x = before_shift(node.input(0), node.attributes().integer("axis"));
    return x ? std::optional(remake(node, {*x})) : std::nullopt;
  }
  if (!is_product(node)) return std::nullopt;
  Product product(node);
  for (const Value divisor : Values(product.below)) {
    const std::optional<Reduction> sum = as_reduction(divisor, Op::Add);
    if (!sum || sum->axes.size() != 1 || sum->x.op() != Op::Exp) continue;
    const std::optional<Value> x = before_shift(operand_of(sum->x), sum->axes[0]);
    if (!x || !take(product.above, sum->x)) continue;
    take(product.below, divisor);
    return product.times(softmax(*x, sum->axes[0]));
  }
  return std::nullopt;
}

std::optional<Reduction> as_mean(Value value) {
  if (!is_product(value.producer())) return std::nullopt;
  std::optional<Reduction> sum = as_reduction(operand_of(value), Op::Add);
  if (!sum) return std::nullopt;
  const Size count = product(permute(sum->x.shape(), sum->axes));
  const Value scale = operand_of(value, 1);
  if (const std::optional<double> number = number_in(scale); number && count.is_constant()) {
    const auto size = static_cast<double>(count.constant());
    const bool is_exact = static_cast<float>(*number) == static_cast<float>(value.op() == Op::Divide ? size : 1 / size);
    return is_exact ? sum : std::nullopt;
  }
  const bool is_count = scale.op() == Op::Cast && known_sizes(operand_of(scale)) == Shape{count};
  return value.op() == Op::Divide && is_count ? sum : std::nullopt;
}

std::optional<Value> root_of_square(Value x) {
  if (x.op() != Op::Multiply || operand_of(x, 0) != operand_of(x, 1)) return std::nullopt;
  return operand_of(x);
}

std::optional<Reduction> as_mean_square(Value value) {
  const std::optional<Reduction> mean = as_mean(value);
  const std::optional<Value> x = mean ? root_of_square(mean->x) : std::nullopt;
  return x ? std::optional(Reduction{*x, mean->axes}) : std::nullopt;
}

/// x and the axes, if the value is x - mean(x).
std::optional<Reduction> as_deviation(Value value) {
  if (value.op() != Op::Subtract) return std::nullopt;
  const std::optional<Reduction> mean = as_mean(operand_of(value, 1));
  return mean && mean->x == operand_of(value) ? mean : std::nullopt;
}

/// x and the axes, if the value is mean(x^2) - mean(x)^2, clamped at zero or not.
std::optional<Reduction> as_difference_of_moments(Value value) {
  if (value.op() == Op::Maximum && number_in(operand_of(value, 1)) == 0) value = operand_of(value);
  if (value.op() != Op::Subtract) return std::nullopt;
  const std::optional<Value> mean = root_of_square(operand_of(value, 1));
  const std::optional<Reduction> second = as_mean_square(operand_of(value));
  if (!mean || !second || as_mean(*mean) != second) return std::nullopt;
  // For accuracy, the moments may be those of x - mean(x), which has the same variance.
  const std::optional<Reduction> uncentred = as_deviation(second->x);
  return uncentred && uncentred->axes == second->axes ? uncentred : second;
}

/// Takes from the factors the one that, divided by sqrt(spread), is normalised.
std::optional<Value> take_normalized(Values& factors, Value spread) {
  double epsilon = 0;
  if (const auto number = spread.op() == Op::Add ? number_in(operand_of(spread, 1)) : std::nullopt) {
    epsilon = *number;
    spread = operand_of(spread);
  }
  if (const std::optional<Reduction> square = as_mean_square(spread); square && take(factors, square->x)) {
    const std::optional<Reduction> deviation = as_deviation(square->x);
    const bool centred = deviation && deviation->axes == square->axes;
    return normalize(centred ? deviation->x : square->x, square->axes, epsilon, centred);
  }
  const std::optional<Reduction> variance = as_difference_of_moments(spread);
  const auto deviation = std::ranges::find(factors, variance, as_deviation);
  if (!variance || deviation == factors.end()) return std::nullopt;
  factors.erase(deviation);
  return normalize(variance->x, variance->axes, epsilon, true);
}

std::optional<Value> find_normalization(const Node& node) {
  if (!is_product(node)) return std::nullopt;
  Product product(node);
  for (const bool divides : {true, false}) {
    Values& side = divides ? product.below : product.above;
    for (const Value root : Values(side)) {
      const bool is_root = root.op() == Op::Power ? number_in(operand_of(root, 1)) == (divides ? 0.5 : -0.5)
                                                  : root.op() == Op::Sqrt && divides;
      const std::optional<Value> normalized = is_root ? take_normalized(product.above, operand_of(root)) : std::nullopt;
      if (!normalized) continue;
      take(side, root);
      return product.times(*normalized);
    }
  }
  return std::nullopt;
}

/// x*s + (b - mean(x)*s) = (x - mean(x))*s + b. Keras spells normalisation the first way.
std::optional<Value> centre_before_scaling(const Node& node) {
  if (node.op() != Op::Add || node.input(0).op() != Op::Multiply || node.input(1).op() != Op::Subtract) {
    return std::nullopt;
  }
  const Value shift = operand_of(node.input(1), 0), scaled_mean = operand_of(node.input(1), 1);
  if (scaled_mean.op() != Op::Multiply) return std::nullopt;
  for (const int index : {0, 1}) {
    const Value mean = operand_of(scaled_mean, index), scale = operand_of(scaled_mean, 1 - index);
    const std::optional<Reduction> of = as_mean(mean);
    Values factors = node.input(0).producer().inputs();
    if (of && take(factors, of->x) && take(factors, scale)) return (of->x - mean) * scale + shift;
  }
  return std::nullopt;
}

}  // namespace

Rewrites composite_rewrites() { return {find_gelu, find_softmax, find_normalization, centre_before_scaling}; }

}  // namespace kiln
