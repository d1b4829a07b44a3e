#include "ops/fractions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/limits.h"
#include "eval/interpreter.h"
#include "ops/bounds.h"
#include "ops/builder_folding.h"

namespace kiln {
namespace {

/// How many ops to look back through. Integer results fold as they are built, so only floats and bools count.
constexpr int kLongestChain = 100;
/// Small enough that the product of two fractions cannot overflow.
constexpr int64_t kLargestTerm = int64_t{1} << 30;

/// The first convergent of the number's continued fraction that rounds to it.
std::optional<Fraction> simplest_fraction(double number) {
  const bool is_single = static_cast<float>(number) == number;
  double numerator = 1, denominator = 0, last_numerator = 0, last_denominator = 1;
  for (double rest = number;; rest = 1 / (rest - std::floor(rest))) {
    last_numerator = std::exchange(numerator, std::floor(rest) * numerator + last_numerator);
    last_denominator = std::exchange(denominator, std::floor(rest) * denominator + last_denominator);
    if (!(std::abs(numerator) <= kLargestTerm && denominator <= kLargestTerm)) return std::nullopt;
    const double quotient = numerator / denominator;
    if ((is_single ? static_cast<float>(quotient) : quotient) == number) {
      return Fraction{static_cast<int64_t>(numerator), static_cast<int64_t>(denominator)};
    }
  }
}

std::optional<Fractions> fractions_of(const Tensor& elements) {
  Fractions result;
  for (int64_t index = 0; index < elements.count(); ++index) {
    const std::optional<Fraction> element =
        is_float(elements.dtype()) ? simplest_fraction(elements.real(index)) : Fraction{elements.integer(index)};
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

/// In lowest terms. Nothing if further arithmetic on it could overflow.
std::optional<Fraction> reduced(const Size& numerator, const Size& denominator) {
  if (denominator == 0) return std::nullopt;
  if (const std::optional<Size> whole = divide_exactly(numerator, denominator)) return Fraction{*whole};
  const int64_t common = std::gcd(numerator.known_factor(), denominator.known_factor());
  if (std::max(numerator.known_factor(), denominator.known_factor()) / common > kLargestTerm) return std::nullopt;
  return Fraction{*divide_exactly(numerator, common), *divide_exactly(denominator, common)};
}

/// Whether a formula is too long or too deep to build on, or divides terms so large that they would soon overflow.
/// The tensor is then computed as any other, and a size that is read from it starts afresh as a symbol.
bool is_unwieldy(const Size& size, int depth = 0) {
  constexpr size_t kLongestAtom = 1 << 14;
  const auto is_huge = [](const Term& term) { return std::abs(term.coefficient) > kLargestTerm; };
  for (const Term& term : size.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->text.size() > kLongestAtom || depth == kDeepestSize / 2) return true;
      if (atom->kind == Atom::Kind::FloorDivide && std::ranges::any_of(atom->left.terms(), is_huge)) return true;
      if (is_unwieldy(atom->left, depth + 1) || is_unwieldy(atom->right, depth + 1)) return true;
    }
  }
  return false;
}

/// Arithmetic on sizes that uses what a graph has already required of them.
class Arithmetic {
 public:
  explicit Arithmetic(const Graph& graph) : graph_(graph) {}

  std::optional<Fraction> apply(const Node& node, const Fractions& operands) const {
    const Fraction& a = operands.front();
    const Fraction& b = operands.back();
    const DType dtype = node.output().dtype();
    const bool is_logical = dtype == DType::Bool;
    switch (node.op()) {
      case Op::Cast: return convert(a, dtype);
      case Op::Negate: return Fraction{0 - a.numerator, a.denominator};
      case Op::Absolute: return Fraction{magnitude(a.numerator), a.denominator};
      case Op::Floor: return Fraction{floor_divide(a.numerator, a.denominator)};
      case Op::Ceil: return Fraction{ceil_divide(a.numerator, a.denominator)};
      case Op::Invert: return is_logical ? std::optional(Fraction{1 - a.numerator}) : std::nullopt;
      case Op::Both: return is_logical ? std::optional(Fraction{min(a.numerator, b.numerator)}) : std::nullopt;
      case Op::Either: return is_logical ? std::optional(Fraction{max(a.numerator, b.numerator)}) : std::nullopt;
      case Op::Multiply: return reduced(a.numerator * b.numerator, a.denominator * b.denominator);
      case Op::Power:
        if (b.numerator != b.denominator * 2) return std::nullopt;
        return reduced(a.numerator * a.numerator, a.denominator * a.denominator);
      case Op::Select: return apply_over_common_denominator(node, operands[1], b, a.numerator);
      default: return apply_over_common_denominator(node, a, b, 0);
    }
  }

 private:
  bool is_natural(const Size& size) const { return never_above(graph_, 0, size); }
  Size magnitude(const Size& size) const { return larger(graph_, size, 0 - size); }

  /// 1 or 0.
  Size is_less(const Size& a, const Size& b) const {
    if (never_above(graph_, b, a)) return 0;
    return never_above(graph_, a + 1, b) ? 1 : min(max(b - a, 0), 1);
  }

  Size differs(const Size& a, const Size& b) const { return is_less(a, b) + is_less(b, a); }

  /// Rounds toward zero, which is the floor only where nothing is negative.
  Size truncate(const Size& a, const Size& b) const {
    if (const std::optional<Size> whole = divide_exactly(a, b)) return *whole;
    const Size divisor = magnitude(b);
    const auto share = [&](const Size& dividend) {
      return never_above(graph_, dividend, divisor - 1) ? 0 : floor_divide(larger(graph_, dividend, 0), divisor);
    };
    return (is_natural(a) ? share(a) : share(a) - share(0 - a)) * (1 - is_less(b, 0) * 2);
  }

  std::optional<Fraction> convert(const Fraction& a, DType dtype) const {
    switch (dtype) {
      case DType::Bool: return Fraction{differs(a.numerator, 0)};
      case DType::I32:
      case DType::I64: return Fraction{truncate(a.numerator, a.denominator)};
      case DType::F32:
      case DType::F64: return a;
      default: return std::nullopt;  // It would round or wrap.
    }
  }

  std::optional<Fraction> apply_over_common_denominator(const Node& node, const Fraction& left, const Fraction& right,
                                                        const Size& condition) const {
    const Size a = left.numerator * right.denominator;
    const Size b = right.numerator * left.denominator;
    const Size denominator = left.denominator * right.denominator;
    switch (node.op()) {
      case Op::Add: return reduced(a + b, denominator);
      case Op::Subtract: return reduced(a - b, denominator);
      case Op::Minimum: return reduced(smaller(graph_, a, b), denominator);
      case Op::Maximum: return reduced(larger(graph_, a, b), denominator);
      case Op::Select: return reduced(condition * a + (1 - condition) * b, denominator);
      case Op::Equal: return Fraction{1 - differs(a, b)};
      case Op::Less: return Fraction{is_less(a, b)};
      case Op::LessEqual: return Fraction{1 - is_less(b, a)};
      case Op::Divide:
        if (!is_float(node.output().dtype())) return Fraction{truncate(a, b)};
        return reduced(a * (1 - is_less(b, 0) * 2), magnitude(b));
      case Op::Remainder: return b == 0 ? std::nullopt : reduced(a - truncate(a, b) * b, denominator);
      default: return std::nullopt;
    }
  }

  const Graph& graph_;
};

Tensor positions(Value x, int64_t first) {
  Tensor tensor(DType::I64, evaluate(x.shape()));
  std::iota(tensor.data<int64_t>(), tensor.data<int64_t>() + tensor.count(), first);
  return tensor;
}

/// The interpreter moves the positions of the elements, which tells where each one lands.
std::optional<Fractions> move_elements(const Node& node, const std::vector<Fractions>& operands) {
  for (const auto& [name, attribute] : node.attributes().entries()) {
    if (const Shape* list = std::get_if<Shape>(&attribute); list != nullptr && !is_static(*list)) return std::nullopt;
  }
  Fractions pool;
  std::vector<Tensor> inputs;
  for (size_t index = 0; index < operands.size(); ++index) {
    if (node.op() == Op::Gather && index == 1) {
      if (!node.input(1).is_constant()) return std::nullopt;
      inputs.push_back(evaluate_constant(node.input(1)));
    } else {
      inputs.push_back(positions(node.input(index), std::ssize(pool)));
      pool.append_range(operands[index]);
    }
  }
  Bindings none;
  const Tensor moved = evaluate(node, inputs, none).front();
  Fractions result;
  for (int64_t index = 0; index < moved.count(); ++index) result.push_back(pool[moved.integer(index)]);
  return result;
}

std::optional<Fractions> combine_elements(const Node& node, const Fractions& operand) {
  Shape terms;
  for (const Fraction& element : operand) {
    if (element.denominator != 1) return std::nullopt;
    terms.push_back(element.numerator);
  }
  if (terms.empty() || node.output().count() != 1 || node.output().dtype() == DType::Bool) return std::nullopt;
  const Op op = node.attributes().op("combine");
  const auto combine = [op](const Size& a, const Size& b) {
    return op == Op::Add ? a + b : op == Op::Multiply ? a * b : op == Op::Minimum ? min(a, b) : max(a, b);
  };
  return Fractions{{std::accumulate(terms.begin() + 1, terms.end(), terms.front(), combine)}};
}

std::optional<Fractions> map_elements(const Node& node, const std::vector<Fractions>& operands) {
  const int64_t count = node.output().count().constant();
  Fractions result;
  for (int64_t index = 0; index < count; ++index) {
    Fractions elements;
    for (const Fractions& operand : operands) {
      if (operand.size() != 1 && std::ssize(operand) != count) return std::nullopt;
      elements.push_back(operand[operand.size() == 1 ? 0 : index]);
    }
    std::optional<Fraction> element = Arithmetic(node.graph()).apply(node, elements);
    if (!element || is_unwieldy(element->numerator) || is_unwieldy(element->denominator)) return std::nullopt;
    result.push_back(*std::move(element));
  }
  return result;
}

using Memo = std::unordered_map<Value, Fractions>;

std::optional<Fractions> look_back(Value x, int steps, Memo& memo) {
  if (const auto known = memo.find(x); known != memo.end()) return known->second;
  const Node& node = x.producer();
  if (x.op() == Op::Sizes) {
    Fractions result;
    for (const Size& size : node.attributes().sizes("values")) result.push_back({size});
    return result;
  }
  if (!is_small(x) || x.dtype() == DType::U64) return std::nullopt;
  if (x.is_constant()) return fractions_of(evaluate_constant(x));
  const OpClass kind = class_of(x.op());
  if (steps == 0 || (kind != OpClass::Elementwise && kind != OpClass::Movement && kind != OpClass::Reduction)) {
    return std::nullopt;
  }
  // Constants come last, so that none is computed for a node that depends on an input.
  std::vector<Fractions> operands(node.inputs().size());
  for (const bool constants : {false, true}) {
    for (size_t index = 0; index < operands.size(); ++index) {
      if (node.input(index).is_constant() != constants) continue;
      std::optional<Fractions> operand = look_back(node.input(index), steps - 1, memo);
      if (!operand) return std::nullopt;
      operands[index] = memo[node.input(index)] = *std::move(operand);
    }
  }
  if (kind == OpClass::Movement) return move_elements(node, operands);
  return kind == OpClass::Reduction ? combine_elements(node, operands[0]) : map_elements(node, operands);
}

}  // namespace

std::optional<Fractions> known_fractions(Value x) {
  Memo memo;
  return look_back(x, kLongestChain, memo);
}

}  // namespace kiln
