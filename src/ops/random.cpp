#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/custom.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

Value word(Graph& graph, uint64_t bits) {
  return constant(graph, Tensor::from_integers(DType::U64, {}, Integers{static_cast<int64_t>(bits)}));
}

/// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014), but for its last shift, which leaves the high bits alone.
Value mixed(Value bits) {
  Graph& graph = bits.graph();
  bits = binary(Op::Differ, bits, bits / 0x1p30) * word(graph, 0xbf58476d1ce4e5b9);
  return binary(Op::Differ, bits, bits / 0x1p27) * word(graph, 0x94d049bb133111eb);
}

Value random_words(Value seed, const Shape& shape) {
  const Value counters = cast(iota(seed.graph(), product(shape)), DType::U64) * word(seed.graph(), 0x9e3779b97f4a7c15);
  return reshape(mixed(counters + mixed(seed + 1)), shape);
}

/// The highest bits, as many as the type holds, after the point.
Value fraction_of(Value words, DType dtype) {
  if (!is_float(dtype)) fail("random numbers are floats, not {}", dtype);
  const int bits = dtype == DType::F64 ? 53 : 24;
  return cast(cast(words / std::ldexp(1, 64 - bits), DType::I64), dtype) * std::ldexp(1, -bits);
}

}  // namespace

Value random_seed(Graph& graph, std::optional<int64_t> given) {
  return given ? word(graph, *given) : cast(custom(graph, "tensorkiln.entropy", {}, 1, {}).front(), DType::U64);
}

Value random_uniform(Value seed, const Shape& shape, DType dtype) {
  return fraction_of(random_words(seed, shape), dtype);
}

// Box and Muller's transform. One word has the bits for both of its draws in f32.
Value random_normal(Value seed, const Shape& shape, DType dtype) {
  const Value words = random_words(seed, shape);
  const Value others = dtype == DType::F32 ? words * 0x1p24 : random_words(invert(seed), shape);
  const Value radius = sqrt(log(1 - fraction_of(words, dtype)) * -2);
  return radius * unary(Op::Cos, fraction_of(others, dtype) * (2 * std::numbers::pi));
}

Value random_classes(Value seed, Value logits, const Size& count) {
  if (logits.rank() != 2) fail("the logits must be a matrix, not {}", logits.type());
  logits.graph().require(1, Requirement::Relation::AtMost, logits.size(1), "it needs {} class or more, not {}");
  const Value below = unsqueeze(cumsum(cast(softmax(logits, 1), DType::F64), 1), {1});
  const Value total = slice_axis(below, 2, logits.size(1) - 1, 1);
  const Value draws = random_uniform(seed, {logits.size(0), count, 1}, DType::F64) * total;
  return squeeze(reduce(Op::Add, cast(less_equal(below, draws), DType::I64), {2}), {2});
}

}  // namespace kiln
