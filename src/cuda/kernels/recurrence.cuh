// The op Recur. A block takes kOwned units of kRows sequences in one direction, and kWidth lanes share each unit's
// product. The grid is [tiles of sequences, directions, kBlocks], flattened. A `Config` has those constants, and
//   kFirst, kLast      the cell's phases, which may be the same
//   kUnits, kGates, kStates, kDirections, kBackwards (a bit for each direction), kThreads
//   kBlocks            how many share the units
//   kCached            how many of a block's units keep their weights in shared memory, a multiple of 32 / kWidth
#pragma once

#include "phase.h"
#include "prelude.cuh"

namespace kiln {

struct RecurLaunch {
  int64_t step;
  int64_t is_last_phase;
};

__forceinline__ float* shared_floats() {
  extern __shared__ __align__(16) char shared[];
  return reinterpret_cast<float*>(shared);
}

__forceinline__ float logistic(float x) { return 1 / (1 + expf(-x)); }

/// The hidden state after a phase, or for GruGates that after the reset.
template <Phase kPhase>
float apply_gates(const float* x, const float* sums, float bias, float hidden, float& memory) {
  const float first = x[0] + sums[0];
  if constexpr (kPhase == Phase::Tanh) {
    return tanhf(first);
  } else if constexpr (kPhase == Phase::Relu) {
    return first < 0 ? 0 : first;
  } else if constexpr (kPhase == Phase::Lstm) {
    memory = logistic(x[2] + sums[2]) * memory + logistic(first) * tanhf(x[3] + sums[3]);
    return logistic(x[1] + sums[1]) * tanhf(memory);
  } else if constexpr (kPhase == Phase::GruGates) {
    memory = logistic(first);
    return logistic(x[1] + sums[1]) * hidden;
  } else if constexpr (kPhase == Phase::GruCandidate) {
    return tanhf(first) + memory * (hidden - tanhf(first));
  } else {
    const float candidate = tanhf(x[2] + logistic(x[1] + sums[1]) * (sums[2] + bias));
    return candidate + logistic(first) * (hidden - candidate);
  }
}

/// Writes to the same place in the shared memory of every block of the cluster.
template <int kBlocks>
void store_in_cluster(float* place, float value) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kBlocks > 1) {
    const uint32_t own = uint32_t(__cvta_generic_to_shared(place));
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      uint32_t address;
      asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(own), "r"(block));
      asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address), "f"(value) : "memory");
    }
    return;
  }
#endif
  *place = value;
}

template <int kBlocks>
void wait_for_cluster() {
#if __CUDA_ARCH__ >= 900
  if constexpr (kBlocks > 1) {
    asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
    return;
  }
#endif
  __syncthreads();
}

template <typename Config, typename Projected, typename Weight, typename Bias, typename Initial, typename Result>
struct Recur : Config {
  using Config::kUnits, Config::kGates, Config::kDirections, Config::kRows, Config::kOwned, Config::kWidth,
      Config::kThreads, Config::kBlocks, Config::kCached, Config::kFirst, Config::kLast, Config::kStates;
  static constexpr int kVector = kUnits % 4 == 0 && Config::kIsAligned ? 4 : 1;
  static constexpr int kTile = kRows * kUnits;

  const Projected* projected;
  const Weight* weights;
  const Bias* bias;
  const Initial* initial;
  const int32_t* lengths;
  Result* result;
  int64_t steps, batch;

  int direction() const { return blockIdx.x / kBlocks % kDirections; }
  int first_unit() const { return blockIdx.x % kBlocks * kOwned; }
  int64_t first_row() const { return int64_t(blockIdx.x / kBlocks / kDirections) * kRows; }
  int64_t time_of(int64_t step) const { return Config::kBackwards >> direction() & 1 ? steps - 1 - step : step; }
  /// In rows of units, for [time, batch, directions, ...]. A row past the batch stands for the last.
  int64_t position(int64_t time, int row) const {
    return (time * batch + min(first_row() + row, batch - 1)) * kDirections + direction();
  }
  bool is_live(int64_t time, int row) const { return time < lengths[min(first_row() + row, batch - 1)]; }

  void put(int64_t time, int row, int unit, float value) const {
    const float values[] = {value};
    if (first_row() + row < batch) store(result + position(time, row) * kUnits + unit, values);
  }

  /// Calls visit(row, unit) for the block's own units.
  template <typename Visit>
  void for_each_owned(const Visit& visit) const {
    for (int index = threadIdx.x; index < kRows * kOwned; index += kThreads) {
      if (first_unit() + index % kOwned < kUnits) visit(index / kOwned, first_unit() + index % kOwned);
    }
  }

  template <int kCount, typename T>
  static void accumulate(const T* line, int gate_stride, const float* left, float (&sums)[kRows][kCount]) {
#pragma unroll 4
    for (int depth = threadIdx.x % kWidth * kVector; depth < kUnits; depth += kWidth * kVector) {
      Packet<T, kVector> factors[kCount];
#pragma unroll
      for (int gate = 0; gate < kCount; ++gate)
        factors[gate] = load<kVector, false>(line + gate * gate_stride + depth, true);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const auto state = load<kVector, false>(left + row * kUnits + depth, true);
#pragma unroll
        for (int index = 0; index < kCount * kVector; ++index)
          sums[row][index % kCount] += factors[index % kCount][index / kCount] * state[index / kCount];
      }
    }
  }

  /// One phase for the block's units. `left` and `hidden` are tiles of [kRows, kUnits]. Lane r of a unit's lanes ends
  /// with row r, and calls publish(row, unit, value).
  template <Phase kPhase, typename Memory, typename Publish>
  void advance(int64_t time, const float* cached, const float* left, const float* hidden, const Memory& memory,
               const Publish& publish) const {
    constexpr int kCount = gate_count(kPhase), kGate = first_gate(kPhase);
    const int row = threadIdx.x % kWidth % kRows;
    for (int first = 0; first < kOwned; first += kThreads / kWidth) {
      const int owned = first + threadIdx.x / kWidth, unit = min(first_unit() + owned, kUnits - 1);
      float x[kCount], totals[kCount], sums[kRows][kCount] = {};
#pragma unroll
      for (int gate = 0; gate < kCount; ++gate)
        x[gate] = widen(projected[(position(time, row) * kGates + kGate + gate) * kUnits + unit]);
      const float inner_bias = kPhase == Phase::Gru ? widen(bias[direction() * kUnits + unit]) : 0;
      const bool changes = is_live(time, row);
      if (owned < kCached) {
        accumulate(cached + (owned * kGates + kGate) * kUnits, kUnits, left, sums);
      } else if (kCached < kOwned && owned < kOwned) {
        accumulate(weights + ((direction() * kGates + kGate) * kUnits + unit) * kUnits, kUnits * kUnits, left, sums);
      }
#pragma unroll
      for (int index = 0; index < kRows * kCount; ++index) {
        float sum = sums[index / kCount][index % kCount];
#pragma unroll
        for (int distance = 1; distance < kWidth; distance *= 2) sum += __shfl_xor_sync(~0u, sum, distance);
        if (index < kCount || index / kCount == row) totals[index % kCount] = sum;
      }
      if (threadIdx.x % kWidth >= kRows || owned >= kOwned || first_unit() + owned >= kUnits ||
          first_row() + row >= batch)
        continue;
      const float before = hidden[row * kUnits + unit];
      publish(row, unit, changes ? apply_gates<kPhase>(x, totals, inner_bias, before, memory(row, unit)) : before);
    }
  }

  /// All the steps in one launch. The kBlocks form a cluster, and each has the whole hidden state in its shared memory:
  /// two tiles that it alternates between, and one for after a reset. Then come the weights and the cell state.
  void run_resident() const {
    float* shared = shared_floats();
    if (first_row() >= batch) return;
    constexpr int kTiles = kFirst == kLast ? 2 : 3;
    float* cached = shared + kTiles * kTile;
    const auto memory = [&](int row, int unit) -> float& {
      return cached[kCached * kGates * kUnits + row * kOwned + unit - first_unit()];
    };
    for (int index = threadIdx.x * kVector; index < kCached * kGates * kUnits; index += kThreads * kVector) {
      const int unit = min(first_unit() + index / (kGates * kUnits), kUnits - 1), gate = index / kUnits % kGates;
      const auto packet = load<kVector, false>(
          weights + ((direction() * kGates + gate) * kUnits + unit) * kUnits + index % kUnits, true);
#pragma unroll
      for (int lane = 0; lane < kVector; ++lane) cached[index + lane] = packet[lane];
    }
    for (int index = threadIdx.x; index < kTiles * kTile; index += kThreads)
      shared[index] = widen(initial[position(0, index / kUnits % kRows) * kUnits + index % kUnits]);
    for_each_owned(
        [&](int row, int unit) { memory(row, unit) = widen(initial[position(kStates - 1, row) * kUnits + unit]); });
    wait_for_cluster<kBlocks>();

    const auto into = [](float* tile) {
      return [tile](int row, int unit, float value) { store_in_cluster<kBlocks>(tile + row * kUnits + unit, value); };
    };
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t time = time_of(step);
      float *hidden = shared + step % 2 * kTile, *next = shared + (1 - step % 2) * kTile, *left = hidden;
      if constexpr (kFirst != kLast) {
        advance<kFirst>(time, cached, hidden, hidden, memory, into(left = shared + 2 * kTile));
        wait_for_cluster<kBlocks>();
      }
      advance<kLast>(time, cached, left, hidden, memory, into(next));
      wait_for_cluster<kBlocks>();
      // Not before the barrier, which would wait for the stores.
      for_each_owned(
          [&](int row, int unit) { put(time, row, unit, is_live(time, row) ? next[row * kUnits + unit] : 0); });
    }
    for_each_owned([&](int row, int unit) {
      put(steps, row, unit, shared[steps % 2 * kTile + row * kUnits + unit]);
      if (kStates == 2) put(steps + 1, row, unit, memory(row, unit));
    });
  }

  /// One phase of one step in each launch, which spreads large weights over the whole device. `states` is [4, batch,
  /// directions, units]: two hidden states, the memory and the state after a reset. Step -1 fills it, and the step
  /// after the last reads it out.
  void run_step(float* states, int64_t step, bool is_last_phase) const {
    float* shared = shared_floats();
    const auto state = [&](int which, int row, int unit) -> float& {
      return states[position(which, row) * kUnits + unit];
    };
    const auto memory = [&](int row, int unit) -> float& { return state(2, row, unit); };
    if (step < 0 || step == steps) {
      return for_each_owned([&](int row, int unit) {
        for (int index = 0; index < kStates && first_row() + row < batch; ++index) {
          if (step < 0) state(2 * index, row, unit) = widen(initial[position(index, row) * kUnits + unit]);
          if (step == steps) put(steps + index, row, unit, state(index == 0 ? steps % 2 : 2, row, unit));
        }
      });
    }
    const int64_t time = time_of(step);
    const int tiles = kFirst != kLast && is_last_phase ? 2 : 1;
    for (int index = threadIdx.x; index < tiles * kTile; index += kThreads)
      shared[index] = state(index < kTile ? step % 2 : 3, index / kUnits % kRows, index % kUnits);
    __syncthreads();
    if (kFirst != kLast && !is_last_phase) {
      return advance<kFirst>(time, nullptr, shared, shared, memory,
                             [&](int row, int unit, float value) { state(3, row, unit) = value; });
    }
    advance<kLast>(time, nullptr, shared + (tiles - 1) * kTile, shared, memory, [&](int row, int unit, float value) {
      state(1 - step % 2, row, unit) = value;
      put(time, row, unit, is_live(time, row) ? value : 0);
    });
  }
};

template <typename Config, typename Projected, typename Weight, typename Bias, typename Initial, typename Result>
auto make_recur(const Projected* projected, const Weight* weights, const Bias* bias, const Initial* initial,
                const int32_t* lengths, Result* result, int64_t steps, int64_t batch) {
  return Recur<Config, Projected, Weight, Bias, Initial, Result>{{},      projected, weights, bias, initial,
                                                                 lengths, result,    steps,   batch};
}

}  // namespace kiln
