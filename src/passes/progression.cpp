#include "passes/progression.h"

#include <algorithm>

#include "ir/view.h"

namespace kiln {
namespace {

constexpr int kMostVisits = 64;
constexpr int64_t kLargestTable = 1 << 14;
/// Indices are far smaller. Larger numbers might wrap around, which sizes do not.
constexpr int64_t kLargestCoefficient = int64_t{1} << 24;

bool is_moderate_size(const Size& size) {
  const auto fits = [](int64_t number) { return -kLargestCoefficient <= number && number <= kLargestCoefficient; };
  return fits(size.constant_term()) && std::ranges::all_of(size.terms(), fits, &Term::coefficient);
}

bool is_uniform(const Progression& x) {
  return std::ranges::all_of(x.steps, [](const Size& step) { return step == 0; });
}

Progression scaled(Progression x, const Size& factor) {
  x.first = x.first * factor;
  for (Size& step : x.steps) step = step * factor;
  return x;
}

Progression sum(Progression a, const Progression& b) {
  a.first = a.first + b.first;
  for (size_t axis = 0; axis < a.steps.size(); ++axis) a.steps[axis] = a.steps[axis] + b.steps[axis];
  return a;
}

/// Integer weights are tables of indices, such as positions: nothing trains them, so their elements may be relied on.
std::optional<Progression> fit(Value x) {
  const Attributes& attributes = x.producer().attributes();
  const auto element = [&](int64_t index) {
    return x.op() == Op::Sizes ? attributes.sizes("values")[index] : Size(attributes.tensor().integer(index));
  };
  const int64_t count = x.count().constant();
  if (count == 0 || count > kLargestTable) return std::nullopt;
  const Integers shape = evaluate(x.shape());
  const Integers strides = dense_strides(shape);
  Progression result{element(0), Shape(x.rank(), 0)};
  for (int64_t index = 0; index < count; ++index) {
    if (!is_moderate_size(element(index))) return std::nullopt;
    Size expected = result.first;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (index == strides[axis] && shape[axis] > 1) result.steps[axis] = element(index) - result.first;
      expected = expected + result.steps[axis] * (index / strides[axis] % shape[axis]);
    }
    if (expected != element(index)) return std::nullopt;
  }
  return result;
}

class Analysis {
 public:
  std::optional<Progression> of(Value x) {
    if ((x.dtype() != DType::I64 && x.dtype() != DType::I32) || ++visits_ > kMostVisits) return std::nullopt;
    std::optional<Progression> result = derive(x.producer());
    if (!result || !is_moderate_size(result->first) || !std::ranges::all_of(result->steps, is_moderate_size))
      return std::nullopt;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.size(axis) == 1) result->steps[axis] = 0;
    }
    return result;
  }

  std::optional<Progression> combine(Op op, const Node& node) {
    std::optional<Progression> a = of(node.input(0));
    std::optional<Progression> b = a ? of(node.input(1)) : std::nullopt;
    if (!b) return std::nullopt;
    a->steps.resize(node.output().rank());
    b->steps.resize(node.output().rank());
    if (op != Op::Multiply) return sum(*a, scaled(*b, op == Op::Add ? 1 : -1));
    if (is_uniform(*a)) return scaled(*b, a->first);
    return is_uniform(*b) ? std::optional(scaled(*a, b->first)) : std::nullopt;
  }

 private:
  std::optional<Progression> derive(const Node& node) {
    switch (node.op()) {
      case Op::Iota: return Progression{0, {1}};
      case Op::Weight:
      case Op::Constant:
      case Op::Sizes: return fit(node.output());
      case Op::Cast: return of(node.input(0));
      case Op::Add:
      case Op::Subtract:
      case Op::Multiply: return combine(node.op(), node);
      case Op::Reshape:
      case Op::Transpose:
      case Op::Expand:
      case Op::Slice: return move(node);
      default: return std::nullopt;
    }
  }

  /// A progression moves as the addresses of a view do.
  std::optional<Progression> move(const Node& node) {
    const Value x = node.input(0);
    const std::optional<Progression> before = of(x);
    if (!before) return std::nullopt;
    const std::optional<View> after = View{x, before->first, x.shape(), before->steps}.through(node);
    return after ? std::optional(Progression{after->offset, after->strides}) : std::nullopt;
  }

  int visits_ = 0;
};

}  // namespace

std::optional<Progression> Progression::of(Value x) { return Analysis().of(x); }

std::optional<Progression> Progression::of_difference(const Node& node) {
  return Analysis().combine(Op::Subtract, node);
}

Range Progression::range(const Graph& graph, const Shape& shape) const {
  Size lowest = first;
  Size highest = first;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Range step = graph.range_of(steps[axis]);
    if (step.low < 0 && step.high > 0) return {INT64_MIN, INT64_MAX};
    Size& end = step.low < 0 ? lowest : highest;
    end = end + steps[axis] * (shape[axis] - 1);
  }
  return {graph.range_of(lowest).low, highest.range().high};
}

}  // namespace kiln
