// One time step of a recurrence, for one vector of units: the product with the hidden weights, then the gates.
#pragma once

#include <cstdint>

#include "cpu/simd/isa.h"
#include "ir/recurrence.h"

namespace kiln::cpu {

/// All pointers but `left` are at the first of the units. The states' rows are padded to whole vectors.
struct PhaseStep {
  Phase phase;
  int64_t rows;
  int64_t units;  ///< Of the whole layer.
  int64_t count;  ///< Of this vector.
  /// For each of the layer's units, a vector for each gate of the phase.
  const float* panel;
  const float* bias;
  const float* left;    ///< What the weights multiply: the hidden state, or that after the reset.
  const float* hidden;  ///< Before the step.
  float* memory;        ///< An Lstm's cell state, or a Gru's z between its phases.
  float* next;          ///< The hidden state after the step, or that after the reset.
  int64_t state_stride;
  const float* projected;
  int64_t projected_stride;
  float* result;
  int64_t result_stride;
  const int32_t* lengths;
  int64_t time;
};

struct RecurKernels {
  int64_t lanes;
  void (*step)(const PhaseStep& step);
};

const RecurKernels& recur_kernels(Isa isa);

}  // namespace kiln::cpu
