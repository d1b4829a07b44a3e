#include "ops/recurrent.h"

#include "base/error.h"
#include "ops/activations.h"
#include "ops/control.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// A GPU's block keeps the hidden state in its shared memory. Beyond this, a step is long enough for a loop to serve.
constexpr int64_t kMostUnits = 4096;

Value zeros(Value like, const Shape& shape) { return expand(scalar(like.graph(), 0, like.dtype()), shape); }

/// x[index] on one axis, which goes.
Value take(Value x, int64_t axis, int64_t index) { return squeeze(slice_axis(x, axis, index, 1), {axis}); }

/// Requires the shape, where a reshape would settle for the number of elements.
Value shaped(Value x, const Shape& shape, std::string_view role) {
  if (x.rank() != std::ssize(shape)) fail("the {} should be {}, not {}", role, bracketed(shape), bracketed(x.shape()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.graph().require(x.size(axis), Requirement::Relation::Equal, shape[axis],
                      format("axis {} of the {} is {{}}, but should be {{}}", axis, role));
  }
  return reshape(x, shape);
}

/// One direction's time step in primitives, for the layers that no kernel takes.
class PlainCell {
 public:
  PlainCell(Graph& body, const RecurrentLayer& layer, int64_t direction, Value bias)
      : layer_(layer),
        direction_(direction),
        weights_(transpose(take(capture(body, layer.hidden_weights), 0, direction), {1, 0})),
        bias_(take(capture(body, bias), 0, direction)),
        peepholes_(layer.peepholes ? take(capture(body, layer.peepholes), 0, direction) : Value()) {}

  /// The next states, from a step's projection.
  Values step(Value x, const Values& states) const {
    const Value h = states[0];
    if (cell() == Cell::Lstm) return lstm(x + matmul(h, weights_), states[1]);
    if (cell() < Cell::Gru) return {activate(0, x + matmul(h, weights_))};
    const Value sums = gate(x, 0, 2) + matmul(h, gate(weights_, 0, 2));
    const Value z = activate(0, gate(sums, 0)), r = activate(0, gate(sums, 1));
    const Value recalled =
        cell() == Cell::Gru ? r * (matmul(h, gate(weights_, 2)) + bias_) : matmul(r * h, gate(weights_, 2));
    return {(1 - z) * activate(1, gate(x, 2) + recalled) + z * h};
  }

 private:
  Cell cell() const { return layer_.recurrence.cell; }
  Value gate(Value x, int64_t first, int64_t count = 1) const {
    return slice_axis(x, -1, weights_.size(0) * first, weights_.size(0) * count);
  }

  Value apply(size_t role, Value x) const {
    const size_t roles = cell() == Cell::Lstm ? 3 : cell() >= Cell::Gru ? 2 : 1;
    if (!layer_.activations.empty()) return layer_.activations.at(direction_ * roles + role)(x);
    return cell() == Cell::Relu ? relu(x) : role == 0 && roles > 1 ? sigmoid(x) : tanh(x);
  }

  Value activate(size_t role, Value x) const {
    return apply(role, layer_.clip ? clamp(x, -*layer_.clip, *layer_.clip) : x);
  }

  Values lstm(Value sums, Value c) const {
    const auto open = [&](int64_t index, Value state) {
      return activate(0, peepholes_ ? gate(sums, index) + gate(peepholes_, index) * state : gate(sums, index));
    };
    const Value i = open(0, c);
    c = (layer_.couples_gates ? 1 - i : open(2, c)) * c + i * activate(1, gate(sums, 3));
    return {open(1, c) * apply(2, c), c};
  }

  const RecurrentLayer& layer_;
  int64_t direction_;
  Value weights_;
  Value bias_;
  Value peepholes_;
};

/// What the op Recur gives for these operands, as a loop for each direction.
Value recur_in_loops(const RecurrentLayer& layer, Value projected, Value bias, Value initial, Value lengths) {
  Graph& graph = projected.graph();
  Values directions;
  for (int64_t direction = 0; direction < std::ssize(layer.recurrence.backwards); ++direction) {
    const auto in_order = [&](Value x) { return layer.recurrence.backwards[direction] != 0 ? flip(x, 0) : x; };
    const Value inputs = in_order(take(projected, 2, direction));
    const Value is_within = in_order(less(unsqueeze(iota(graph, inputs.size(0)), {1}), cast(lengths, DType::I64)));
    Values states;
    for (int64_t state = 0; state < layer.recurrence.states(); ++state)
      states.push_back(take(take(initial, 2, direction), 0, state));
    const auto step = [&](Graph& body, Value number, const Values& before) {
      const Value is_live = unsqueeze(gather(capture(body, is_within), number, 0), {1});
      Values after = PlainCell(body, layer, direction, bias).step(gather(capture(body, inputs), number, 0), before);
      const Value row = select(is_live, after[0], 0);
      for (size_t index = 0; index < after.size(); ++index) after[index] = select(is_live, after[index], before[index]);
      return Iteration{{}, after, {row}};
    };
    const Values results = loop(graph, size_scalar(graph, inputs.size(0)), {}, states, step);
    Values parts{in_order(results.back())};
    for (size_t state = 0; state < states.size(); ++state) parts.push_back(unsqueeze(results[state], {0}));
    directions.push_back(unsqueeze(concat(parts, 0), {2}));
  }
  return concat(directions, 2);
}

}  // namespace

RecurrentResult recurrent(Value x, const RecurrentLayer& layer, const RecurrentState& initial, Value lengths) {
  Graph& graph = x.graph();
  const Recurrence& recurrence = layer.recurrence;
  if (x.rank() != 3) fail("the input should have three axes, but is {}", x.type());
  const Size steps = x.size(0), batch = x.size(1), directions = std::ssize(recurrence.backwards);
  const Size units = sizes_between(layer.hidden_weights, 2, 3).front(), width = units * recurrence.gates();
  const Value weights = shaped(layer.hidden_weights, {directions, width, units}, "hidden weights");
  const Size inputs = sizes_between(layer.input_weights, 2, 3).front();
  const Value projection = merge_axes(shaped(layer.input_weights, {directions, width, inputs}, "input weights"), 0, 2);

  const auto or_zeros = [&](Value given, const Shape& shape, std::string_view role) {
    return given ? shaped(given, shape, role) : zeros(x, shape);
  };
  Value outer_bias = or_zeros(layer.hidden_bias, {directions, width}, "bias");
  Value inner_bias = zeros(x, {directions, units});
  if (recurrence.cell == Cell::Gru) {
    inner_bias = slice_axis(outer_bias, 1, units * 2, units);
    outer_bias = pad(slice_axis(outer_bias, 1, 0, units * 2), {0, 0}, {0, units});
  }
  Value projected = matmul(x, transpose(projection, {1, 0}));
  if (layer.input_bias || layer.hidden_bias)
    projected = projected + merge_axes(or_zeros(layer.input_bias, {directions, width}, "bias") + outer_bias, 0, 2);
  projected = split_axis(projected, 2, {directions, width});

  Values states;
  for (const Value state : Values{initial.hidden, initial.cell}) {
    if (std::ssize(states) == recurrence.states()) break;
    states.push_back(
        unsqueeze(transpose(or_zeros(state, {directions, batch, units}, "initial state"), {1, 0, 2}), {0}));
  }
  const Value first = concat(states, 0);
  lengths = lengths ? cast(shaped(lengths, {batch}, "lengths"), DType::I32)
                    : expand(size_scalar(graph, steps, DType::I32), {batch});

  const bool is_plain = layer.activations.empty() && !layer.peepholes && !layer.clip && !layer.couples_gates;
  const Value all =
      is_plain && x.dtype() == DType::F32 && units.is_constant() && units.constant() <= kMostUnits
          ? make(graph, Op::Recur, {projected, weights, inner_bias, first, lengths}, recurrence.to_attributes())
          : recur_in_loops(layer, projected, inner_bias, first, lengths);
  const auto last = [&](int64_t state) {
    return state < recurrence.states() ? transpose(squeeze(slice_axis(all, 0, steps + state, 1), {0}), {1, 0, 2})
                                       : Value();
  };
  return {slice_axis(all, 0, 0, steps), {last(0), last(1)}};
}

Value reorder_gates(Value x, int64_t axis, const Integers& order) {
  const Size units = floor_divide(x.size(axis), std::ssize(order));
  const Values gates = split(x, axis, Shape(order.size(), units));
  Values ordered;
  for (const int64_t gate : order) ordered.push_back(gates.at(gate));
  return concat(ordered, axis);
}

}  // namespace kiln
