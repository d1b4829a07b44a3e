#include "random_graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "ops/composites.h"

namespace kiln {
namespace {

Integers swapping(int rank, int64_t first, int64_t second) {
  Integers permutation(rank);
  std::ranges::iota(permutation, 0);
  std::swap(permutation[first], permutation[second]);
  return permutation;
}

class RandomGraph {
 public:
  RandomGraph(Graph& graph, unsigned seed) : random_(seed), graph_(graph) {}

  void build() {
    const Size batch = Size::symbol("batch");
    const Size length = Size::symbol("length", {2, 100});
    values_.push_back(graph_.add_input("x", {DType::F32, {batch, length, 4}}));
    values_.push_back(cast(graph_.add_input("y", {DType::F16, {batch, length, 4}}), DType::F32));
    ids_ = graph_.add_input("ids", {DType::I64, {length}});
    for (int64_t steps = 4 + below(20); steps > 0; --steps) {
      const Value next = grow(pick());
      if (next.rank() >= 2 && next.rank() <= 4 && next.count().evaluate(kLargestSizes) <= 400) values_.push_back(next);
    }
    graph_.add_output("last", values_.back());
    for (int64_t more = below(4); more > 0; --more) graph_.add_output(format("out{}", more), pick());
    graph_.erase_dead();
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  /// Mostly a recent value.
  Value pick() { return values_.end()[-1 - below(below(std::ssize(values_)) + 1)]; }

  Value random_weight(Integers shape) {
    std::vector<double> elements(element_count(shape));
    for (double& element : elements) element = random_() / 0x1p32 - 0.5;
    return weight(graph_, format("w{}", graph_.next_id()), Tensor::from_reals(DType::F32, std::move(shape), elements));
  }

  /// A value that broadcasts against `x`, or that `x` does against.
  Value partner(Value x) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      const Value other = pick();
      if (other.count() == x.count()) return reshape(other, x.shape());
      const auto fits = [](const Size& a, const Size& b) { return a == b || a == 1 || b == 1; };
      if (std::equal(x.shape().begin(), x.shape().end(), other.shape().begin(), other.shape().end(), fits))
        return other;
    }
    return x.size(-1).is_constant() ? random_weight({x.size(-1).constant()}) : x;
  }

  Value grow(Value x) {
    const int64_t axis = below(x.rank());
    switch (below(22)) {
      case 0: return below(2) == 0 ? tanh(x) : gelu(x, false);
      case 1:
      case 2: return (x + partner(x)) * 0.7;
      case 3: return x * tanh(partner(x));
      case 4: return maximum(x, partner(x));
      case 5: return below(2) == 0 ? mean(x, {axis}) : reduce(Op::Maximum, x, {axis});
      case 6: return below(2) == 0 ? softmax(x, axis) : normalize(x, {axis}, 0.5, below(2) == 0);
      case 7: return x + tanh(cast(iota(graph_, x.size(-1)), DType::F32));
      case 8:
      case 9:
      case 10: return anchor(x, axis);
      case 11:
      case 12: return affine(x, axis);
      case 13: return spell_out(x, axis);
      case 14: return attend(x);
      default: return move(x, axis);
    }
  }

  Value move(Value x, int64_t axis) {
    Shape shape = x.shape();
    switch (below(12)) {
      case 0:
      case 1: return transpose(x, swapping(x.rank(), axis, below(x.rank())));
      case 2:
        if (axis == 0) return x;
        shape[axis - 1] = shape[axis - 1] * shape[axis];
        shape.erase(shape.begin() + axis);
        return reshape(x, shape);
      case 3: {
        const int64_t factor = shape[axis].known_factor() % 2 == 0 ? 2 : 1;
        shape[axis] = floor_divide(shape[axis], factor);
        shape.insert(shape.begin() + axis, factor);
        return reshape(x, shape);
      }
      case 4:
        if (below(3) == 0) return slice_axis(x, axis, x.size(axis) - 1, x.size(axis), -1);
        return slice_axis(x, axis, 0, ceil_divide(x.size(axis), 2), 1 + below(2));
      case 5: std::replace(shape.begin(), shape.end(), Size(1), Size(2)); return expand(x, shape);
      case 6: return concat({x, below(2) == 0 ? x : tanh(x)}, axis);
      case 7:
        shape.assign(x.rank(), 0);
        shape[axis] = 1;
        return pad(x, shape, shape, 0.25);
      case 8: return gather(x, scalar(graph_, -static_cast<double>(below(2)), DType::I64), axis);
      case 9: return gather(x, iota(graph_, ceil_divide(x.size(axis), 2)) * (below(2) == 0 ? 1 : 2), axis);
      case 10: return slice_axis(x, axis, x.size(axis) - 1, 1);
      default: return gather(x, -ids_, axis);
    }
  }

  Value affine(Value x, int64_t axis) {
    Integers shape(x.rank(), 1);
    if (below(2) == 0) axis = x.rank() - 1;
    if (x.size(axis).is_constant()) shape[axis] = x.size(axis).constant();
    for (int64_t steps = 1 + below(3); steps > 0; --steps) {
      const Op op = std::array{Op::Add, Op::Subtract, Op::Multiply, Op::Divide}[below(4)];
      const Value noise = random_weight(shape);
      x = binary(op, x, op == Op::Multiply || op == Op::Divide ? noise + 1 : noise);
    }
    return x;
  }

  /// A composite as its primitives.
  Value spell_out(Value x, int64_t axis) {
    const int64_t kind = below(3);
    const Value whole = kind == 0   ? gelu(x, below(2) == 0)
                        : kind == 1 ? softmax(x, axis)
                                    : normalize(x, {axis}, 0.5, below(2) == 0);
    return whole.producer().body() ? inline_body(graph_, *whole.producer().body(), {x}).front() : whole;
  }

  /// Attention among the rows of x, as primitives.
  Value attend(Value x) {
    const Value key = iota(graph_, x.size(-2));
    const Value query = reshape(key, {x.size(-2), 1});
    const Value rows = tanh(x);
    Value scores = matmul(rows * 0.5, transpose(rows, swapping(x.rank(), x.rank() - 1, x.rank() - 2)));
    for (int64_t steps = below(4); steps > 0; --steps) {
      const double fill = below(2) == 0 ? -INFINITY : -1e9;
      switch (below(5)) {
        case 0: scores = scores / 2; break;
        case 1: scores = scores + tanh(cast(key, DType::F32)); break;
        case 2:
          scores =
              scores + select(less_equal(key, query + (below(2) == 0 ? 0 : 1)), scalar(graph_, 0, DType::F32), fill);
          break;
        case 3: scores = select(less(query, key), fill, scores); break;
        default: scores = select(less(key, 1 + query * query), scores, fill);
      }
    }
    return matmul(softmax(scores, -1), x);
  }

  Value anchor(Value x, int64_t axis) {
    const int spatial = x.rank() - 2;
    const int64_t taps = 1 + below(3);
    const Shape margins(spatial, taps / 2);
    const Window window{Integers(spatial, 1 + below(2)), Integers(spatial, 1), margins, margins};
    const int64_t kind = below(8);
    if (kind == 0) return tanh(cumsum(x, axis));
    if (kind == 1) {
      const Integers swapped = swapping(x.rank(), x.rank() - 1, x.rank() - 2);
      return tanh(matmul(x, transpose(below(2) == 0 ? x : tanh(x), swapped)) * 0.25);
    }
    if (kind == 2 && x.rank() == 4) return attention(x, x, tanh(x), below(2) == 0 ? mean(x, {1, 2, 3}) : Value(), {});
    if (kind == 3 && spatial > 0) return pool(Op::Maximum, x, Integers(spatial, taps), window);
    if (!x.size(-1).is_constant()) return x;
    if (kind > 5 || spatial == 0) return matmul(x, random_weight({x.size(-1).constant(), 2 + below(3)}));
    Integers filter(x.rank(), taps);
    filter.front() = 2 + below(3);
    filter.back() = x.size(-1).constant();
    if (kind == 5) return conv(x, random_weight(filter) / static_cast<double>(taps), window);
    const Shape none(spatial, 0);
    return conv_transpose(x, random_weight(filter), {window.strides, window.dilations, none, none});
  }

  std::mt19937 random_;
  Graph& graph_;
  Value ids_;
  Values values_;
};

}  // namespace

std::unique_ptr<Graph> random_graph(unsigned seed) {
  auto graph = std::make_unique<Graph>();
  RandomGraph(*graph, seed).build();
  return graph;
}

}  // namespace kiln
