#include "cpu/simd/recur.h"

#include <array>
#include <utility>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/recur.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostRows = HWY_TARGET == HWY_AVX3 ? 6 : HWY_TARGET == HWY_AVX2 ? 3 : 1;
constexpr int kMostGates = 4;

using Sums = Vector[kMostRows][kMostGates];

template <int kGates, int kRows>
void recall(const PhaseStep& step, const float* left, Sums& results) {
  // Few sums would each wait for the one before, so the depth is dealt out among several sets of them.
  constexpr int kSets = std::max(8 / (kGates * kRows), 1);
  Vector sums[kSets][kRows][kGates];
  KILN_UNROLL
  for (int index = 0; index < kSets * kRows * kGates; ++index)
    sums[index / (kRows * kGates)][index / kGates % kRows][index % kGates] = splat(0);
  const float* line = step.panel;
  const int64_t stride = step.state_stride;
  // The panel and the states are padded with zeros.
  for (const float* end = left + step.units; left < end; left += kSets) {
    KILN_UNROLL
    for (int set = 0; set < kSets; ++set, line += kGates * kLanes) {
      KILN_UNROLL
      for (int index = 0; index < kRows * kGates; ++index) {
        Vector& sum = sums[set][index / kGates][index % kGates];
        sum = hn::MulAdd(splat(left[index / kGates * stride + set]), load(line + index % kGates * kLanes), sum);
      }
    }
  }
  KILN_UNROLL
  for (int index = 0; index < kRows * kGates; ++index) {
    Vector total = sums[0][index / kGates][index % kGates];
    KILN_UNROLL
    for (int set = 1; set < kSets; ++set) total = total + sums[set][index / kGates][index % kGates];
    results[index / kGates][index % kGates] = total;
  }
}

HWY_INLINE Vector logistic(Vector x) { return splat(1) / (exp(hn::Neg(x)) + splat(1)); }

void update(const PhaseStep& step, int64_t row, const Vector (&sums)[kMostGates]) {
  const Lanes lanes(step.count);
  const int64_t at = row * step.state_stride;
  const auto x = [&](int gate)
                     HWY_ATTR { return lanes.load(step.projected + row * step.projected_stride + gate * step.units); };
  const Vector hidden = load(step.hidden + at);
  if (step.time >= step.lengths[row]) {
    store(hidden, step.next + at);
    return lanes.store(splat(0), step.result + row * step.result_stride);
  }
  const auto blend = [&](Vector z, Vector candidate) HWY_ATTR { return hn::MulAdd(z, hidden - candidate, candidate); };
  Vector next = hidden;
  switch (step.phase) {
    case Phase::Tanh: next = tanh(x(0) + sums[0]); break;
    case Phase::Relu: next = at_least(splat(0), x(0) + sums[0]); break;
    case Phase::Gru:
      next = blend(logistic(x(0) + sums[0]),
                   tanh(hn::MulAdd(logistic(x(1) + sums[1]), sums[2] + lanes.load(step.bias), x(2))));
      break;
    case Phase::GruGates:
      store(logistic(x(0) + sums[0]), step.memory + at);
      next = logistic(x(1) + sums[1]) * hidden;
      break;
    case Phase::GruCandidate: next = blend(load(step.memory + at), tanh(x(2) + sums[0])); break;
    case Phase::Lstm: {
      const Vector added = logistic(x(0) + sums[0]) * tanh(x(3) + sums[3]);
      const Vector memory = hn::MulAdd(logistic(x(2) + sums[2]), load(step.memory + at), added);
      store(memory, step.memory + at);
      next = logistic(x(1) + sums[1]) * tanh(memory);
    }
  }
  store(lanes.or_else(next, splat(0)), step.next + at);
  lanes.store(next, step.result + row * step.result_stride);
}

template <int... kIndex>
constexpr auto all_recalls(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{recall<kIndex / kMostRows + 1, kIndex % kMostRows + 1>...};
}

/// The rows of the projection and of the result lie too far apart for the processor to see them coming.
HWY_INLINE void prefetch_rows(const PhaseStep& step, int64_t first, int64_t rows) {
  for (int64_t row = first; row < first + rows; ++row) {
    __builtin_prefetch(step.result + row * step.result_stride, 1, 2);
    for (int gate = first_gate(step.phase); gate < first_gate(step.phase) + gate_count(step.phase); ++gate)
      __builtin_prefetch(step.projected + row * step.projected_stride + gate * step.units, 0, 2);
  }
}

void run_step(const PhaseStep& step) {
  static constexpr auto kRecalls = all_recalls(std::make_integer_sequence<int, kMostGates * kMostRows>());
  Sums sums;
  for (int64_t first = 0, tiles = (step.rows + kMostRows - 1) / kMostRows; tiles > 0; --tiles) {
    const int64_t rows = (step.rows - first + tiles - 1) / tiles;
    prefetch_rows(step, first, rows);
    kRecalls[(gate_count(step.phase) - 1) * kMostRows + rows - 1](step, step.left + first * step.state_stride, sums);
    for (int64_t row = 0; row < rows; ++row) update(step, first++, sums[row]);
  }
}

constexpr RecurKernels kKernels{kLanes, run_step};

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const kiln::cpu::RecurKernels& kiln::cpu::recur_kernels(Isa isa) { return *KILN_FOR_ISA(isa, kKernels); }
#endif
