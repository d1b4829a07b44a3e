#include "import/tensorflow/recurrences.h"

#include <algorithm>

#include "ops/arithmetic.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/recurrent.h"
#include "ops/shapes.h"
#include "ops/sorting.h"

namespace kiln::tensorflow {
namespace {

/// The loop is something else. Matching has many ways out, and they all end in `as_recurrence`.
struct Mismatch {};

void expect(bool holds) {
  if (!holds) throw Mismatch();
}

/// Looks through the repetition of one row for a whole batch.
Value plain(Value x) {
  while (x.op() == Op::Expand && x.rank() == 2 && x.producer().input(0).size(1) == x.size(1)) x = x.producer().input(0);
  return x;
}

Value operand(Value x, Op op, size_t index = 0) {
  expect(x.op() == op);
  return plain(x.producer().input(index));
}

/// The operands of a commutative op, with the first being one that `leads` accepts.
std::pair<Value, Value> operands(Value x, Op op, const std::function<bool(Value)>& leads) {
  const Value a = operand(x, op, 0), b = operand(x, op, 1);
  expect(leads(a) || leads(b));
  return leads(a) ? std::pair(a, b) : std::pair(b, a);
}

bool is_one(Value x) { return known_scalar(x) == 1; }
bool is_tanh(Value x) { return x.op() == Op::Tanh; }
bool multiplies(Value x, Value factor) {
  return x.op() == Op::Multiply && (operand(x, Op::Multiply, 0) == factor || operand(x, Op::Multiply, 1) == factor);
}
Value factor_beside(Value x, Value known) {
  return operands(x, Op::Multiply, [&](Value each) { return each == known; }).second;
}

/// The x of 1 / (exp(-x) + 1).
Value logit_of(Value gate) {
  expect(is_one(operand(gate, Op::Divide)));
  return operand(operand(operands(operand(gate, Op::Divide, 1), Op::Add, is_one).second, Op::Exp), Op::Negate);
}

/// A gate before its function: x `on_input` + h `on_hidden` + `bias`. Null terms are zero.
struct Affine {
  Value on_input;
  Value on_hidden;
  Value bias;  ///< One row.
};
constexpr Value Affine::* kTerms[] = {&Affine::on_input, &Affine::on_hidden, &Affine::bias};

class Recognizer {
 public:
  Recognizer(const LoopDraft& draft, size_t hidden)
      : draft_(draft), outer_(draft.initial.front().graph()), body_(draft.proceeds.graph()), hidden_(hidden) {}

  Values run() {
    const Value h = draft_.arguments[hidden_], next = draft_.next[hidden_];
    expect(h.rank() == 2 && h.dtype() == DType::F32 && h.size(1).is_constant() && next.size(1) == h.size(1));
    if (next.op() == Op::Select) condition_ = next.producer().input(0);
    fresh_ = masked(next, h);
    match_cell();
    expect(sequence_ && counts_steps(draft_.proceeds));

    emit();
    Values results;
    for (size_t position = 0; position < draft_.next.size(); ++position) results.push_back(last_of(position));
    return results;
  }

 private:
  /// The value that a step takes unless it is masked, and `kept` stays.
  Value masked(Value next, Value kept) const {
    if (!condition_) return next;
    expect(next.op() == Op::Select && next.producer().input(0) == condition_ && operand(next, Op::Select, 2) == kept);
    return operand(next, Op::Select, 1);
  }

  static size_t position_in(const Values& values, Value x) {
    const auto found = std::ranges::find(values, x);
    expect(found != values.end());
    return found - values.begin();
  }

  /// Whether it is an argument that holds the number of the iteration.
  bool is_counter(Value x) const {
    const size_t position = std::ranges::find(draft_.arguments, x) - draft_.arguments.begin();
    return position < draft_.next.size() && x.rank() == 0 && is_integer(x.dtype()) &&
           known_scalar(draft_.initial[position]) == 0 && draft_.next[position] == x + 1;
  }

  /// The sequence around the loop that `x` is this iteration's item of.
  Value sequence_behind(Value x) const {
    expect(x.op() == Op::Gather && x.producer().attributes().integer("axis") == 0 && is_counter(x.producer().input(1)));
    const Value sequence = outside(x.producer().input(0));
    expect(&sequence.graph() == &outer_);
    return sequence;
  }

  bool counts_steps(Value condition) const {
    if (condition.op() == Op::Both)
      return std::ranges::all_of(condition.producer().inputs(), [&](Value x) { return counts_steps(x); });
    return is_counter(draft_.arguments[position_in(draft_.next, operand(condition, Op::Less))]) &&
           known_sizes(operand(condition, Op::Less, 1)) == Shape{sequence_.size(0)};
  }

  /// `hidden` is what the hidden weights multiply.
  Affine affine(Value x, Value hidden) {
    if (x.is_constant()) {
      expect(x.rank() == 2 && x.size(0) == 1);
      return {.bias = capture(outer_, x)};
    }
    if (x.op() == Op::MatMul) {
      const Value left = operand(x, Op::MatMul), weights = x.producer().input(1);
      expect(weights.is_constant() && x.rank() == 2);
      if (left == hidden) return {.on_hidden = capture(outer_, weights)};
      const Value sequence = sequence_behind(left);
      expect(!sequence_ || sequence_ == sequence);
      sequence_ = sequence;
      return {.on_input = capture(outer_, weights)};
    }
    const Value source = operand(x, x.op() == Op::Slice ? Op::Slice : Op::Add);
    Affine result = affine(source, hidden);
    if (x.op() == Op::Slice) {
      const Size start = x.producer().attributes().sizes("starts").back();
      expect(start.is_constant() && x == slice_axis(x.producer().input(0), 1, start, x.size(1)));
      for (const auto term : kTerms)
        result.*term = result.*term ? slice_axis(result.*term, 1, start, x.size(1)) : Value();
      return result;
    }
    for (const Value part : x.producer().inputs()) expect(part.rank() == 2 && part.size(1) == x.size(1));
    const Affine other = affine(operand(x, Op::Add, 1), hidden);
    for (const auto term : kTerms) {
      if (other.*term) result.*term = result.*term ? result.*term + other.*term : other.*term;
    }
    return result;
  }

  void add_gate(Value x, Value hidden = {}) {
    expect(x.rank() == 2 && x.size(1) == fresh_.size(1));
    gates_.push_back(affine(x, hidden ? hidden : draft_.arguments[hidden_]));
  }

  void match_cell() {
    if (fresh_.op() == Op::Multiply) return match_lstm();
    if (fresh_.op() == Op::Add) return match_gru();
    cell_ = is_tanh(fresh_) ? Cell::Tanh : Cell::Relu;
    add_gate(is_tanh(fresh_) ? operand(fresh_, Op::Tanh)
                             : operands(fresh_, Op::Maximum, [](Value x) { return known_scalar(x) == 0; }).second);
  }

  void match_lstm() {
    cell_ = Cell::Lstm;
    const auto [squashed, output] = operands(fresh_, Op::Multiply, is_tanh);
    const Value fresh_cell = operand(squashed, Op::Tanh);
    const auto is_fresh = [&](Value x) {
      return (condition_ && x.op() == Op::Select ? operand(x, Op::Select, 1) : x) == fresh_cell;
    };
    state_ = std::ranges::find_if(draft_.next, is_fresh) - draft_.next.begin();
    expect(*state_ < draft_.next.size() && state_ != hidden_);
    const Value c = draft_.arguments[*state_];
    expect(masked(draft_.next[*state_], c) == fresh_cell && c.rank() == 2 && c.size(1) == fresh_.size(1));
    const auto [kept, added] = operands(fresh_cell, Op::Add, [&](Value x) { return multiplies(x, c); });
    const auto [candidate, input] = operands(added, Op::Multiply, is_tanh);
    for (const Value gate : {input, output, factor_beside(kept, c)}) add_gate(logit_of(gate));
    add_gate(operand(candidate, Op::Tanh));
  }

  void match_gru() {
    const Value h = draft_.arguments[hidden_];
    const auto [kept, added] = operands(fresh_, Op::Add, [&](Value x) { return multiplies(x, h); });
    const Value update = factor_beside(kept, h), candidate = operand(factor_beside(added, 1 - update), Op::Tanh);
    add_gate(logit_of(update));
    const auto [inner, outer] = operands(candidate, Op::Add, [&](Value x) {
      return x.op() == Op::Multiply || (x.op() == Op::MatMul && multiplies(operand(x, Op::MatMul), h));
    });
    if (inner.op() == Op::MatMul) {
      cell_ = Cell::GruResetFirst;
      add_gate(logit_of(factor_beside(operand(inner, Op::MatMul), h)));
      return add_gate(candidate, operand(inner, Op::MatMul));
    }
    cell_ = Cell::Gru;
    const auto [reset, recalled] = operands(inner, Op::Multiply, [](Value x) { return x.op() == Op::Divide; });
    for (const Value gate : {logit_of(reset), outer, recalled}) add_gate(gate);
    const Affine inside = gates_.back();
    gates_.pop_back();
    expect(!inside.on_input && !gates_.back().on_hidden);
    gates_.back().on_hidden = inside.on_hidden;
    reset_bias_ = inside.bias;
  }

  /// One term of all the gates, side by side.
  Value joined(Value Affine::* term, const Size& rows) const {
    Values parts;
    for (const Affine& gate : gates_)
      parts.push_back(gate.*term ? gate.*term : expand(scalar(outer_, 0, DType::F32), {rows, fresh_.size(1)}));
    return concat(parts, 1);
  }

  Value first_state(size_t position) const { return unsqueeze(expand(draft_.initial[position], fresh_.shape()), {0}); }

  /// [T, B]: the steps that are not masked.
  Value find_mask() const {
    Value item = condition_;
    while (item.op() == Op::Reshape || item.op() == Op::Expand) item = item.producer().input(0);
    const Value mask = sequence_behind(item);
    expect(item.shape() == Shape{fresh_.size(0), 1} && mask.size(0) == sequence_.size(0));
    expect(condition_ == item || condition_ == tile(item, {1, fresh_.size(1)}));
    return squeeze(mask, {2});
  }

  /// x[positions[t, b], b]
  static Value at_steps(Value x, Value positions) {
    return gather(merge_axes(x, 0, 2), positions * size_scalar(x.graph(), x.size(1)) + positions_along(positions, 1),
                  0);
  }

  /// With a mask, the steps that count are first moved to the front of each sequence.
  void emit() {
    const Size units = fresh_.size(1), inputs = sequence_.size(2);
    const auto weights = [&](Value Affine::* term, const Size& rows) {
      return unsqueeze(transpose(joined(term, rows), {1, 0}), {0});
    };
    RecurrentLayer layer{
        {cell_, {0}}, weights(&Affine::on_input, inputs), weights(&Affine::on_hidden, units), joined(&Affine::bias, 1)};
    if (reset_bias_) layer.hidden_bias = pad(reset_bias_, {0, units * 2}, {0, 0});
    Value x = expand(sequence_, {sequence_.size(0), fresh_.size(0), inputs}), lengths;
    if (condition_) {
      mask_ = find_mask();
      const Value counted = cast(mask_, DType::I32);
      x = at_steps(x, sorted_positions(counted, 0, x.size(0), true));
      lengths = squeeze(reduce(Op::Add, counted, {0}), {0});
    }
    result_ = recurrent(x, layer, {first_state(hidden_), state_ ? first_state(*state_) : Value()}, lengths);
  }

  /// [T, B, H]: what `x` is in each iteration. It is the new hidden state, or at a masked step zero or its last value.
  Value history_of(Value x) const {
    const Value steps = squeeze(result_.steps, {2});
    if (!condition_) {
      expect(x == fresh_);
      return steps;
    }
    const Value otherwise = operand(x, Op::Select, 2);
    expect(masked(x, otherwise) == fresh_);
    const bool is_zero = known_scalar(outside(otherwise)) == 0;
    expect(is_zero || draft_.next[position_in(draft_.arguments, otherwise)] == x);
    const Value before = is_zero ? expand(scalar(outer_, 0, DType::F32), first_state(hidden_).shape())
                                 : first_state(position_in(draft_.arguments, otherwise));
    const Value seen = cumsum(cast(mask_, DType::I64), 0);
    return at_steps(concat({before, steps}, 0), is_zero ? select(mask_, seen, 0) : seen);
  }

  /// What a capture stands for. Any other value stays itself.
  Value outside(Value x) const {
    const size_t from_end = body_.inputs().end() - std::ranges::find(body_.inputs(), x);
    return from_end > 0 && from_end <= body_.captures().size() ? *(body_.captures().end() - from_end) : x;
  }

  /// The last of the rows, or `initial` if there are none.
  static Value last_row(Value initial, Value rows) {
    return slice_axis(concat({expand(initial, {1, rows.size(1), rows.size(2)}), rows}, 0), 0, rows.size(0), 1);
  }

  Value last_of(size_t position) const {
    const Value argument = draft_.arguments[position], next = draft_.next[position], initial = draft_.initial[position];
    if (is_counter(argument)) return size_scalar(outer_, sequence_.size(0), argument.dtype());
    if (position == hidden_) return squeeze(result_.last.hidden, {0});
    if (position == state_) return squeeze(result_.last.cell, {0});
    if (next.rank() == 2) return squeeze(last_row(initial, history_of(next)), {0});

    // A list, which holds either every step or the last.
    const Value row = next.op() == Op::Scatter ? next.producer().input(2) : next;
    const Value item = operand(row, Op::Reshape);
    expect(item.rank() == 2 && row == unsqueeze(item, {0}));
    if (row == next) return last_row(initial, history_of(item));
    const auto is_position = [&](Value x) {
      return is_counter(x) && next.producer().input(1) == cast(reshape(x, {1}), DType::I64);
    };
    expect(next.producer().input(0) == argument && !next.producer().attributes().has("combine"));
    expect(std::ranges::any_of(draft_.arguments, is_position) && initial.size(0) == sequence_.size(0));
    return history_of(item);
  }

  const LoopDraft& draft_;

  Graph& outer_;
  Graph& body_;
  size_t hidden_;                ///< The position of the hidden state among the carried values.
  std::optional<size_t> state_;  ///< That of an LSTM's cell state.
  Value condition_;              ///< Whether this step is not masked. Null with no mask.
  Value fresh_;                  ///< The hidden state after a step that is not masked.
  Cell cell_ = Cell::Tanh;
  std::vector<Affine> gates_;
  Value reset_bias_;
  Value sequence_;
  Value mask_;
  RecurrentResult result_;
};

}  // namespace

std::optional<Values> as_recurrence(const LoopDraft& draft) {
  for (size_t hidden = 0; hidden < draft.arguments.size(); ++hidden) {
    try {
      return Recognizer(draft, hidden).run();
    } catch (const Mismatch&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace kiln::tensorflow
