#include "cpu/recurrence.h"

#include <algorithm>

#include "cpu/simd/recur.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

/// The hidden weights as the kernel reads them: for each direction and each vector of units, a panel for each phase.
struct CellLayout {
  Recurrence recurrence;
  int64_t lanes;
  int64_t units;

  int64_t directions() const { return std::ssize(recurrence.backwards); }
  int64_t vectors() const { return ceil_divide(units, lanes); }
  /// Of a state's row and of a panel's depth. The kernel takes up to 8 steps of the depth at once.
  int64_t padded() const { return round_up(units, 16); }
  int64_t size() const { return offset(directions(), 0, Phase::Tanh); }
  int64_t offset(int64_t direction, int64_t vector, Phase phase) const {
    return ((direction * vectors() + vector) * recurrence.gates() + first_gate(phase)) * padded() * lanes;
  }

  void pack(const float* weights, float* to) const {
    std::fill_n(to, size(), 0.0F);
    for (int64_t row = 0; row < directions() * units; ++row) {
      const int64_t direction = row / units, unit = row % units;
      for (const Phase phase : recurrence.phases()) {
        for (int64_t gate = 0; gate < gate_count(phase); ++gate) {
          const float* from =
              weights + ((direction * recurrence.gates() + first_gate(phase) + gate) * units + unit) * units;
          float* column = to + offset(direction, unit / lanes, phase) + gate * lanes + unit % lanes;
          for (int64_t step = 0; step < units; ++step) column[step * gate_count(phase) * lanes] = from[step];
        }
      }
    }
  }
};

/// One run. Each direction has four states of [batch, padded]: two that the hidden one alternates between, the memory,
/// and the hidden one after the reset.
struct Run {
  static constexpr int64_t kMemory = 2, kReset = 3, kStates = 4;

  const CellLayout& layout;
  const RecurKernels& kernels;
  int64_t steps, batch;
  const float *projected, *panels, *bias, *initial;
  const int32_t* lengths;
  float *states, *result;

  float* state(int64_t direction, int64_t which, int64_t row) const {
    return states + ((direction * kStates + which) * batch + row) * layout.padded();
  }
  /// In rows of units, for the tensors that are [time, batch, directions, ...].
  int64_t position(int64_t time, int64_t row, int64_t direction) const {
    return (time * batch + row) * layout.directions() + direction;
  }

  void advance(int64_t step, Phase phase, int64_t direction, int64_t vector, int64_t row, int64_t rows) const {
    const int64_t units = layout.units, first = vector * layout.lanes, width = layout.recurrence.gates() * units;
    const int64_t time = layout.recurrence.backwards[direction] != 0 ? steps - 1 - step : step;
    kernels.step({.phase = phase,
                  .rows = rows,
                  .units = units,
                  .count = std::min(layout.lanes, units - first),
                  .panel = panels + layout.offset(direction, vector, phase),
                  .bias = bias + direction * units + first,
                  .left = state(direction, phase == Phase::GruCandidate ? kReset : step % 2, row),
                  .hidden = state(direction, step % 2, row) + first,
                  .memory = state(direction, kMemory, row) + first,
                  .next = state(direction, phase == Phase::GruGates ? kReset : 1 - step % 2, row) + first,
                  .state_stride = layout.padded(),
                  .projected = projected + position(time, row, direction) * width + first,
                  .projected_stride = layout.directions() * width,
                  .result = result + position(time, row, direction) * units + first,
                  .result_stride = layout.directions() * units,
                  .lengths = lengths + row,
                  .time = time});
  }

  /// Calls visit(row, its offset in the op's states) for the states that hold before a step.
  template <typename Visit>
  void for_each_state(int64_t step, const Visit& visit) const {
    for (int64_t index = 0; index < layout.recurrence.states() * batch * layout.directions(); ++index) {
      const int64_t direction = index % layout.directions(), row = index / layout.directions() % batch;
      visit(state(direction, index < batch * layout.directions() ? step % 2 : kMemory, row), index * layout.units);
    }
  }

  void run() const {
    std::fill(states, state(layout.directions(), 0, 0), 0.0F);
    for_each_state(0, [&](float* row, int64_t offset) { std::copy_n(initial + offset, layout.units, row); });
    const int64_t work = layout.size() / layout.lanes * std::max<int64_t>(batch, 3) / 2;
    // Threads that take whole sequences never wait for one another, but each of them reads all the weights.
    constexpr int64_t kWorthWaitingFor = 12'000, kCachedFloats = 256 << 10, kFewestRows = 4;
    const bool has_idle_threads = layout.directions() * ceil_divide(batch, kFewestRows) < thread_count();
    const bool exceeds_cache =
        layout.size() > kCachedFloats * layout.directions() && thread_count() > layout.directions();
    exceeds_cache || (has_idle_threads && work > kWorthWaitingFor) ? share_units(work) : share_sequences(work);
    float* last = result + position(steps, 0, 0) * layout.units;
    for_each_state(steps, [&](const float* row, int64_t offset) { std::copy_n(row, layout.units, last + offset); });
  }

  void share_units(int64_t work) const {
    const std::vector<Phase> phases = layout.recurrence.phases();
    for (int64_t step = 0; step < steps; ++step) {
      for (const Phase phase : phases) {
        parallel_for(layout.directions() * layout.vectors(), work, [&](int64_t job) {
          advance(step, phase, job / layout.vectors(), job % layout.vectors(), 0, batch);
        });
      }
    }
  }

  void share_sequences(int64_t work) const {
    const std::vector<Phase> phases = layout.recurrence.phases();
    const int64_t parts = std::min(batch, ceil_divide(thread_count(), layout.directions())), vectors = layout.vectors();
    parallel_for(layout.directions() * parts, work * steps, [&](int64_t job) {
      const int64_t row = batch * (job % parts) / parts, end = batch * (job % parts + 1) / parts;
      for (int64_t step = 0; step < steps; ++step) {
        for (const Phase phase : phases) {
          // Back and forth, so that each step starts on the weights that the cache still holds.
          for (int64_t vector = 0; vector < vectors; ++vector)
            advance(step, phase, job / parts, step % 2 == 0 ? vector : vectors - 1 - vector, row, end - row);
        }
      }
    });
  }
};

}  // namespace

void add_recurrence(Builder& builder, const Node& node) {
  const RecurKernels& kernels = recur_kernels(builder.settings().isa);
  const CellLayout layout{Recurrence::from(node.attributes()), kernels.lanes, node.output().size(3).constant()};
  const bool has_constant_weights = builder.is_constant(node.input(1));
  Array panels;
  if (has_constant_weights) {
    const Tensor packed(DType::F32, {layout.size()}, builder.pool().allocate(layout.size() * sizeof(float)));
    layout.pack(builder.constant(node.input(1), DType::F32).data<float>(), packed.data<float>());
    panels = builder.hold(packed);
  } else {
    panels = builder.temporary(DType::F32, {layout.size()});
  }
  std::vector<Array> arrays;
  for (const Value input : node.inputs())
    arrays.push_back(arrays.size() == 1 && has_constant_weights ? panels : builder.dense(input, input.dtype()));
  arrays.push_back(panels);
  arrays.push_back(
      builder.temporary(DType::F32, {layout.directions() * Run::kStates, node.output().size(1), layout.padded()}));
  arrays.push_back(builder.define(node.output(), DType::F32));
  builder.set_method("recurrence");
  builder.add(node.output().count(), [=, &kernels](const Bindings& sizes) -> Task {
    std::vector<BoundArray> bound;
    bound.reserve(arrays.size());
    for (const Array& array : arrays) bound.push_back(array.at(sizes));
    return [=, &kernels](const Frame& frame) {
      const auto at = [&](size_t index) { return bound[index].data<float>(frame); };
      if (!has_constant_weights) layout.pack(at(1), at(5));
      const Integers& shape = bound[0].shape;
      Run{layout, kernels, shape[0], shape[1], at(0), at(5), at(2), at(3), bound[4].data<int32_t>(frame), at(6), at(7)}
          .run();
    };
  });
}

}  // namespace kiln::cpu
