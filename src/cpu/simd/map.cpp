#include "cpu/simd/map.h"

#include <limits>
#include <utility>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/map.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

using Limits = std::numeric_limits<float>;

// clang-format off
HWY_INLINE Vector copy(Vector x) { return x; }
HWY_INLINE Vector negate(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector absolute(Vector x) { return hn::Abs(x); }
HWY_INLINE Vector floor(Vector x) { return hn::Floor(x); }
HWY_INLINE Vector ceil(Vector x) { return hn::Ceil(x); }
HWY_INLINE Vector round(Vector x) { return hn::Round(x); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector subtract(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector multiply(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector divide(Vector a, Vector b) { return a / b; }
HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return hn::MulAdd(a, b, c); }
HWY_INLINE Vector subtract_multiply(Vector a, Vector b, Vector c) { return (a - b) * c; }
HWY_INLINE Vector level(Vector x, Vector scale, Vector zero) { return hn::Round(x / scale) + zero; }
HWY_INLINE Vector limit(Vector x, Vector low, Vector high) { return minimum(high, maximum(low, x)); }
HWY_INLINE Vector limit_multiply(Vector x, Vector low, Vector high, Vector y) { return limit(x, low, high) * y; }
HWY_INLINE Vector logistic(Vector x, Vector below, Vector above) { return above / (exp(hn::Neg(x)) + below); }
HWY_INLINE Vector gated(Vector x, Vector below, Vector above, Vector y) { return logistic(x, below, above) * y; }
HWY_INLINE Vector if_equal(Vector a, Vector b, Vector c, Vector d) { return hn::IfThenElse(a == b, c, d); }
HWY_INLINE Vector if_less(Vector a, Vector b, Vector c, Vector d) { return hn::IfThenElse(a < b, c, d); }
HWY_INLINE Vector if_less_equal(Vector a, Vector b, Vector c, Vector d) { return hn::IfThenElse(a <= b, c, d); }
// clang-format on

/// Highway's logarithm takes positive finite numbers alone.
HWY_INLINE Vector log(Vector x) {
  const Vector zero = splat(0);
  const Vector special = if_equal(x, zero, splat(-Limits::infinity()), if_less(x, zero, splat(Limits::quiet_NaN()), x));
  return hn::IfThenElse(hn::And(x > zero, x < splat(Limits::infinity())), hn::Log(kFloats, x), special);
}

/// Highway reduces the argument accurately only while it is small.
template <bool kIsSine>
HWY_INLINE Vector circular(Vector x) {
  if (HWY_LIKELY(hn::AllTrue(kFloats, hn::Abs(x) < splat(39000))))
    return kIsSine ? hn::Sin(kFloats, x) : hn::Cos(kFloats, x);
  float lanes[kLanes];
  store(x, lanes);
  for (float& lane : lanes) lane = kIsSine ? std::sin(lane) : std::cos(lane);
  return load(lanes);
}

/// A rational minimax fit, within 4e-7. Beyond the clamp, erf rounds to 1.
HWY_INLINE Vector erf(Vector x) {
  x = clamp(x, -3.832506856900711F, 3.832506856900711F);
  const Vector square = x * x;
  const Vector above = polynomial(square, 2.2905065861350646e-4F, 3.4082910107109506e-3F, 5.0955695062380861e-2F,
                                  1.8520832239976145e-1F, 1.128379143519084F);
  const Vector below = polynomial(square, -1.1791602954361697e-7F, 2.3547966471313185e-5F, 1.0179625278914885e-3F,
                                  1.4070470171167667e-2F, 1.1098505178285362e-1F, 4.9746925110067538e-1F, 1.0F);
  return clamp(x * above / below, -1, 1);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector half = x * splat(0.5F);
  return hn::MulAdd(half, erf(x * splat(0.70710678F)), half);
}

/// (1 + tanh(u)) / 2 = 1 / (1 + e^-2u).
HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float kScale = -2 * 0.7978845608F;
  return x / (splat(1) + exp(x * polynomial(x * x, kScale * 0.044715F, kScale)));
}

template <auto kFunction, size_t... kOperand>
HWY_INLINE void map_rows(const Block& result, const Block* operands, int64_t rows, int64_t columns,
                         std::index_sequence<kOperand...> /*positions*/) {
  // An operand that repeats is read from a vector of its own, at a column that its mask keeps at zero.
  HWY_ALIGN float repeated[sizeof...(kOperand)][kLanes];
  const Block blocks[] = {operands[kOperand]...};
  const int64_t masks[] = {blocks[kOperand].repeats ? 0 : -1 ...};
  const int64_t steps[] = {blocks[kOperand].stride...};
  const auto start = [&](size_t operand, int64_t row) HWY_ATTR -> const float* {
    const float* first = static_cast<const float*>(blocks[operand].data) + row * steps[operand];
    if (masks[operand] != 0) return first;
    store(splat(*first), repeated[operand]);
    return repeated[operand];
  };
  const Block target = result;

  // Short rows would be mostly overhead, so the inner loop goes down the columns where it can.
  if (columns <= 4 * kLanes && rows > 1 && ((masks[kOperand] != 0 || steps[kOperand] == 0) && ...)) {
    const float* const first[] = {start(kOperand, 0)...};
    for (int64_t column = 0; column < columns; column += kLanes) {
      const Lanes lanes(columns - column);
      const float* from[] = {first[kOperand] + (column & masks[kOperand])...};
      float* to = static_cast<float*>(target.data) + column;
      for (int64_t row = 0; row < rows; ++row, to += target.stride, ((from[kOperand] += steps[kOperand]), ...)) {
        lanes.store(kFunction(lanes.load(from[kOperand])...), to);
      }
    }
    return;
  }
  const Lanes tail(columns % kLanes);
  for (int64_t row = 0; row < rows; ++row) {
    const float* const from[] = {start(kOperand, row)...};
    float* to = static_cast<float*>(target.data) + row * target.stride;
    int64_t column = 0;
#pragma GCC unroll 2
    for (; column + kLanes <= columns; column += kLanes) {
      store(kFunction(load(from[kOperand] + (column & masks[kOperand]))...), to + column);
    }
    if (column < columns) tail.store(kFunction(tail.load(from[kOperand] + (column & masks[kOperand]))...), to + column);
  }
}

template <typename... Operands>
std::index_sequence_for<Operands...> positions_of(Vector (*)(Operands...));

template <auto kFunction>
void map(const Block& result, const Block* operands, int64_t rows, int64_t columns) {
  map_rows<kFunction>(result, operands, rows, columns, decltype(positions_of(kFunction))());
}

template <auto kCombine>
HWY_INLINE Vector identity() {
  return splat(kCombine == add        ? 0
               : kCombine == multiply ? 1
               : kCombine == minimum  ? Limits::infinity()
                                      : -Limits::infinity());
}

/// Combines `count` vectors that lie `step` apart, in four chains to hide the latency.
template <auto kCombine>
HWY_INLINE Vector combine_vectors(const float* from, int64_t count, int64_t step, const Lanes& lanes) {
  Vector totals[4] = {identity<kCombine>(), identity<kCombine>(), identity<kCombine>(), identity<kCombine>()};
  for (; count >= 4; count -= 4) {
    KILN_UNROLL
    for (Vector& total : totals) total = kCombine(total, lanes.load(std::exchange(from, from + step)));
  }
  for (; count > 0; --count) totals[0] = kCombine(totals[0], lanes.load(std::exchange(from, from + step)));
  return kCombine(kCombine(totals[0], totals[1]), kCombine(totals[2], totals[3]));
}

template <auto kCombine>
HWY_INLINE float combine_lanes(Vector x) {
  if constexpr (kCombine == add) return hn::GetLane(hn::SumOfLanes(kFloats, x));
  const hn::RebindToSigned<decltype(kFloats)> integers;
  KILN_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    const auto partners = hn::Xor(hn::Iota(integers, 0), hn::Set(integers, distance));
    x = kCombine(x, hn::TableLookupLanes(x, hn::IndicesFromVec(kFloats, partners)));
  }
  return hn::GetLane(x);
}

template <auto kCombine>
void each_row(float* totals, const Block& block, int64_t rows, int64_t columns) {
  const Lanes tail(columns % kLanes);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = static_cast<const float*>(block.data) + row * block.stride;
    Vector total = combine_vectors<kCombine>(from, columns / kLanes, kLanes, Lanes(kLanes));
    if (columns % kLanes != 0)
      total = tail.or_else(kCombine(total, tail.load(from + columns / kLanes * kLanes)), total);
    totals[row] = combine_lanes<kCombine>(total);
  }
}

template <auto kCombine>
void each_column(float* totals, const Block& block, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns && rows > 0; column += kLanes) {
    const Lanes lanes(columns - column);
    const Vector total =
        combine_vectors<kCombine>(static_cast<const float*>(block.data) + column, rows, block.stride, lanes);
    lanes.store(kCombine(lanes.load(totals + column), total), totals + column);
  }
}

bool overflows_half(const float* x, int64_t count) {
  constexpr float kRoundsToInfinity = 65520;
  int found = 0;
#pragma omp simd reduction(| : found)
  for (int64_t index = 0; index < count; ++index) {
    found |= static_cast<int>(std::abs(x[index]) >= kRoundsToInfinity) &
             static_cast<int>(std::abs(x[index]) <= Limits::max());
  }
  return found != 0;
}

MapKernel of(Op op) {
  switch (op) {
    case Op::Cast: return map<copy>;
    case Op::Negate: return map<negate>;
    case Op::Absolute: return map<absolute>;
    case Op::Floor: return map<floor>;
    case Op::Ceil: return map<ceil>;
    case Op::Round: return map<round>;
    case Op::Sin: return map<circular<true>>;
    case Op::Cos: return map<circular<false>>;
    case Op::Sqrt: return map<sqrt>;
    case Op::Exp: return map<exp>;
    case Op::Log: return map<log>;
    case Op::Tanh: return map<tanh>;
    case Op::Erf: return map<erf>;
    case Op::Add: return map<add>;
    case Op::Subtract: return map<subtract>;
    case Op::Multiply: return map<multiply>;
    case Op::Divide: return map<divide>;
    case Op::Minimum: return map<minimum>;
    case Op::Maximum: return map<maximum>;
    default: return nullptr;
  }
}

std::vector<Chain> chains() {
  using enum Op;
  return {{{{Negate}, {Exp}, {Add}, {Divide, 1}, {Multiply}}, map<gated>},
          {{{Negate}, {Exp}, {Add}, {Divide, 1}}, map<logistic>},
          {{{Maximum}, {Minimum}, {Multiply}}, map<limit_multiply>},
          {{{Divide}, {Round}, {Add}}, map<level>},
          {{{Maximum}, {Minimum}}, map<limit>},
          {{{Subtract}, {Multiply}}, map<subtract_multiply>},
          {{{Multiply}, {Add}}, map<multiply_add>},
          {{{Equal}, {Select}}, map<if_equal>},
          {{{Less}, {Select}}, map<if_less>},
          {{{LessEqual}, {Select}}, map<if_less_equal>}};
}

ReduceKernels reduce_by(Op combine) {
  switch (combine) {
    case Op::Add: return {each_row<add>, each_column<add>};
    case Op::Multiply: return {each_row<multiply>, each_column<multiply>};
    case Op::Minimum: return {each_row<minimum>, each_column<minimum>};
    default: return {each_row<maximum>, each_column<maximum>};
  }
}

constexpr MapKernels kKernels{of, chains, reduce_by, overflows_half, map<gelu>, map<gelu_tanh>};

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const kiln::cpu::MapKernels& kiln::cpu::map_kernels(Isa isa) { return *KILN_FOR_ISA(isa, kKernels); }
#endif
