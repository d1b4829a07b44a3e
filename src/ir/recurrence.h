// recur (projected, weights, bias, initial, lengths), for T steps, B sequences, D directions and H units:
//   projected [T, B, D, gates * H]   each step's input times its weights, plus the biases
//   weights   [D, gates * H, H]      for the hidden state
//   bias      [D, H]                 of a Gru's last gate, inside the reset. The other cells ignore it
//   initial   [states, B, D, H]      the hidden state, then an Lstm's cell state
//   lengths   i32 [B]                clamped to [0, T]
//   result    [T + states, B, D, H]  each step's hidden state, or zero past a sequence's length; then the last states
// A direction that runs backwards starts at its sequence's last step. With x a step's projection, h the hidden state
// and s the logistic function, the cells have these gates in this order:
//   Tanh, Relu      h = f(x + W h)
//   Gru             z, r = s(x + W h)    n = tanh(x + r (W h + bias))    h = (1 - z) n + z h
//   GruResetFirst   the same, but n = tanh(x + W (r h))
//   Lstm            i, o, f = s(x + W h)    g = tanh(x + W h)    c = f c + i g    h = o tanh(c)
#pragma once

#include "base/phase.h"
#include "ir/attributes.h"

namespace kiln {

enum class Cell : uint8_t { Tanh, Relu, Gru, GruResetFirst, Lstm };

/// Stored as the attributes cell:s and backwards:I.
struct Recurrence {
  Cell cell;
  Integers backwards;  ///< 0 or 1 for each direction.

  static Recurrence from(const Attributes& attributes);
  Attributes to_attributes() const;
  std::vector<Phase> phases() const;
  int64_t gates() const { return cell == Cell::Lstm ? 4 : cell >= Cell::Gru ? 3 : 1; }
  int64_t states() const { return cell == Cell::Lstm ? 2 : 1; }
};

}  // namespace kiln
