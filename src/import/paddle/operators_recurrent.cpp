// The one operator behind Paddle's LSTM, GRU and SimpleRNN, with all their layers.
#include "import/paddle/operators.h"
#include "ops/recurrent.h"
#include "ops/shapes.h"

namespace kiln::paddle {
namespace {

/// Paddle's gates are i, f, g, o for an LSTM, and r, z, n for a GRU.
Integers gate_order(Cell cell) {
  return cell == Cell::Lstm ? Integers{0, 3, 1, 2} : cell == Cell::Gru ? Integers{1, 0, 2} : Integers{0};
}

/// The list has the input's and the hidden state's weights for each layer and direction, and then their biases.
RecurrentLayer layer_of(const Values& list, const Recurrence& recurrence, size_t layer) {
  const size_t directions = recurrence.backwards.size();
  const auto stacked = [&](size_t offset) {
    Values parts;
    for (size_t direction = 0; direction < directions; ++direction) {
      parts.push_back(unsqueeze(list[offset + 2 * (layer * directions + direction)], {0}));
    }
    return reorder_gates(concat(parts, 0), 1, gate_order(recurrence.cell));
  };
  return {recurrence, stacked(0), stacked(1), stacked(list.size() / 2), stacked(list.size() / 2 + 1)};
}

Values import_rnn(Call& call) {
  call.ignore("DropoutState");
  const int64_t layers = call.integer("num_layers", 1);
  if (layers > 1 && call.real("dropout_prob", 0) != 0 && !call.flag("is_test")) {
    fail("it drops at random. Call eval() on the model before exporting it");
  }
  const Recurrence recurrence{
      call.choice<Cell>("mode",
                        {{"RNN_TANH", Cell::Tanh}, {"RNN_RELU", Cell::Relu}, {"GRU", Cell::Gru}, {"LSTM", Cell::Lstm}}),
      call.flag("is_bidirec") ? Integers{0, 1} : Integers{0}};
  const int64_t directions = std::ssize(recurrence.backwards);
  const Values weights = call.operands("WeightList"), initial = call.operands("PreState");
  if (Size(layers) * 4 * directions != std::ssize(weights) || std::ssize(initial) != recurrence.states()) {
    fail("{} weights and {} states do not suit {} layers", weights.size(), initial.size(), layers);
  }
  const Value lengths = call.has_operand("SequenceLength") ? call.operand("SequenceLength") : Value();
  Value x = call.operand("Input");
  Values hidden, cell;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto state = [&](size_t index) {
      return index < initial.size() ? slice_axis(initial[index], 0, layer * directions, directions) : Value();
    };
    const auto [steps, last] = recurrent(x, layer_of(weights, recurrence, layer), {state(0), state(1)}, lengths);
    x = merge_axes(steps, 2, 4);
    hidden.push_back(last.hidden);
    cell.push_back(last.cell);
  }
  // The second result is the state of the dropout.
  return {x, {}, concat(hidden, 0), recurrence.cell == Cell::Lstm ? concat(cell, 0) : Value()};
}

constexpr Operator kRecurrentOperators[] = {
    {"rnn", "Input PreState WeightList SequenceLength DropoutState", import_rnn}};

}  // namespace

Operators recurrent_operators() { return kRecurrentOperators; }

}  // namespace kiln::paddle
