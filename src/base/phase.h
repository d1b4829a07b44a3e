// A time step of a recurrence, as the kernels of every device divide it. NVRTC compiles this too.
#pragma once

namespace kiln {

/// One product with hidden weights, and the gates that follow from it. See ir/recurrence.h. A Gru that resets first
/// has two phases, and every other cell has one.
enum class Phase { Tanh, Relu, Gru, GruGates, GruCandidate, Lstm };

constexpr int first_gate(Phase phase) { return phase == Phase::GruCandidate ? 2 : 0; }

constexpr int gate_count(Phase phase) {
  return phase == Phase::Lstm ? 4 : phase == Phase::Gru ? 3 : phase == Phase::GruGates ? 2 : 1;
}

}  // namespace kiln
