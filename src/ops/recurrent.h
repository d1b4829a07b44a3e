// RNN, GRU and LSTM layers, for T steps, B sequences, D directions and H units. ir/recurrence.h gives the cells'
// equations and the order of their gates.
#pragma once

#include "ir/recurrence.h"
#include "ops/builder.h"

namespace kiln {

using Activation = std::function<Value(Value)>;

/// All but the first three members may be left out.
struct RecurrentLayer {
  Recurrence recurrence;
  Value input_weights;   ///< [D, gates * H, inputs]
  Value hidden_weights;  ///< [D, gates * H, H]
  Value input_bias;      ///< [D, gates * H]
  Value hidden_bias;     ///< The same.

  // A layer that has any of these, or is f64, runs as a loop.

  /// For each direction in turn: the function of the gates, of the candidate, and of the cell state, as far as the cell
  /// has them.
  std::vector<Activation> activations;
  Value peepholes;             ///< [D, 3 * H], for an Lstm's first three gates.
  std::optional<double> clip;  ///< Bounds each gate before its function.
  bool couples_gates = false;  ///< An Lstm's f is 1 - i.
};

/// [D, B, H] each. Null stands for zeros. Only an Lstm has a cell state.
struct RecurrentState {
  Value hidden;
  Value cell;
};

struct RecurrentResult {
  Value steps;  ///< [T, B, D, H], and zero past a sequence's length.
  RecurrentState last;
};

/// `x` is [T, B, inputs]. `lengths` is [B], or null where every sequence has all the steps.
RecurrentResult recurrent(Value x, const RecurrentLayer& layer, const RecurrentState& initial = {}, Value lengths = {});

/// Puts a format's gates, which lie along one axis, in our order: our gate i is its gate order[i].
Value reorder_gates(Value x, int64_t axis, const Integers& order);

}  // namespace kiln
