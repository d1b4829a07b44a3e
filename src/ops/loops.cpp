// A loop is drafted until the types that it carries settle. Then it sheds what need not be done in each iteration.
#include <algorithm>

#include "base/error.h"
#include "ir/control.h"
#include "ops/arithmetic.h"
#include "ops/control.h"
#include "ops/reading.h"
#include "ops/shapes.h"
#include "ops/subgraphs.h"

namespace kiln {
namespace {

/// Each loop drafts the ones inside it several times.
constexpr int kDeepestLoop = 8;

struct RankChanges : Failure {
  using Failure::Failure;
};

struct Carried {
  Value initial;
  Type type;  ///< In every iteration. An axis that changes has a symbol.
  bool is_invariant = false;
  Value input;
  Value next;
  /// For a value that rows stand in for: makes it from them, once they are stacked.
  std::function<Value(std::span<const Value>)> assemble;
  size_t first_row = 0;

  bool is_carried() const { return !is_invariant && !assemble; }
};

class LoopBuilder {
 public:
  LoopBuilder(Graph& graph, const Size& trips, const Values& initial, int first_number) : graph_(graph), trips_(trips) {
    for (const Value value : initial) carried_.push_back({value, value.type()});
    const Value number = scalar(graph, first_number, DType::I64);
    carried_.push_back({number, number.type()});
  }

  Values build(const LoopBody& define, const Size& starts) {
    const Origin origin = graph_.origin();
    const std::string scope = open_subgraph(graph_, 'b')->scope();
    do {
      body_ = std::make_shared<Graph>(scope, &graph_);
      body_->set_origin(origin);
      draft(define);
    } while (widen());
    body_->set_origin(origin);
    graph_.set_origin(origin);
    const size_t given_rows = rows_.size();
    const Size proceed = proceed_ ? condition_beyond_counters(proceed_) : 1;
    outputs_ = {size_scalar(*body_, proceed)};
    for (Carried& each : carried_) turn_into_rows(each);
    if (Carried& number = carried_.back(); !is_read(number.input, number)) number.is_invariant = true;
    return finish(trips_ * starts, proceed == 1, given_rows);
  }

 private:
  void draft(const LoopBody& define) {
    for (Carried& each : carried_) each.input = each.is_invariant ? Value() : body_->add_input({}, each.type);
    Values inputs;
    for (Carried& each : carried_) {
      if (each.is_invariant) each.input = capture(*body_, each.initial);
      inputs.push_back(each.input);
    }
    const Value number = inputs.back();
    inputs.pop_back();
    Iteration iteration = define(*body_, number, inputs);
    if (iteration.carried.size() != inputs.size()) {
      fail("the loop carries {} values, but its body gives {}", inputs.size(), iteration.carried.size());
    }
    iteration.carried.push_back(number + 1);
    for (size_t index = 0; index < carried_.size(); ++index)
      carried_[index].next = capture(*body_, iteration.carried[index]);
    rows_ = iteration.rows;
    for (Value& row : rows_) row = capture(*body_, row);
    proceed_ = iteration.proceed ? reshape(cast(capture(*body_, iteration.proceed), DType::Bool), {}) : Value();
  }

  /// Learns from a draft, and says whether another is needed.
  bool widen() {
    bool has_changed = false;
    std::map<std::pair<std::string, std::string>, Size> merged;  // Axes that change alike share a symbol.
    std::map<std::string, Size> successors;
    for (Carried& each : carried_) {
      if (each.next.dtype() != each.type.dtype || each.next.rank() != each.input.rank()) {
        throw RankChanges(
            format("a carried value is {} and then {}. Its type and rank must settle in the first iteration",
                   each.initial.type(), each.next.type()));
      }
      for (int axis = 0; axis < each.next.rank(); ++axis) {
        Size& size = each.type.shape[axis];
        const Size& next = each.next.size(axis);
        if (is_local(*body_, size) ? successors.emplace(to_string(size), next).first->second == next : size == next)
          continue;
        const auto [entry, is_new] = merged.try_emplace({to_string(size), to_string(next)});
        if (is_new) entry->second = scoped_symbol(*body_, "carried", std::to_string(symbol_count_++));
        size = entry->second;
        has_changed = true;
      }
    }
    // Whether a value is handed on unchanged can depend on the types, so it is asked only once they have settled.
    if (has_changed) {
      for (Carried& each : carried_) each.is_invariant = false;
      return true;
    }
    for (Carried& each : carried_) {
      if (each.is_invariant || each.next != each.input || each.type != each.initial.type()) continue;
      has_changed = each.is_invariant = true;
    }
    return has_changed;
  }

  /// The value around the loop that a scalar of the body always equals, if there is one.
  Value outside(Value x) {
    if (const std::optional<Shape> known = known_sizes(x); known && !is_local(*body_, known->front()))
      return size_scalar(graph_, known->front(), x.dtype());
    const Values& captures = body_->captures();
    const auto from_end = body_->inputs().end() - std::ranges::find(body_->inputs(), x);
    return from_end > 0 && from_end <= std::ssize(captures) ? *(captures.end() - from_end) : Value();
  }

  /// Takes `counter + step < limit` as a count of trips, which the host need not ask for again and again.
  bool count_trips(Value condition) {
    if (condition.op() != Op::Less) return false;
    const Value next = condition.producer().input(0), limit = outside(condition.producer().input(1));
    const auto counter = std::ranges::find(carried_, next, &Carried::next);
    if (!limit || !is_integer(limit.dtype()) || counter == carried_.end() || next.op() != Op::Add) return false;
    const std::optional<double> step = known_scalar(next.producer().input(1));
    if (next.producer().input(0) != counter->input || !step || *step < 1 || *step > 1 << 16) return false;
    const Size distance = read_size(cast(limit, DType::I64)) - read_size(cast(counter->initial, DType::I64));
    trips_ = min(trips_, max(ceil_divide(distance, Size(static_cast<int64_t>(*step))), 1));
    return true;
  }

  Size condition_beyond_counters(Value condition) {
    if (count_trips(condition)) return 1;
    if (condition.op() == Op::Both) {
      for (const int side : {0, 1}) {
        if (count_trips(condition.producer().input(side)))
          return condition_beyond_counters(condition.producer().input(1 - side));
      }
    }
    return read_size(condition);
  }

  /// What the body must compute, but for one carried value.
  std::vector<Node*> needed_without(const Carried& left_out) const {
    Values roots = outputs_;
    roots.append_range(rows_);
    for (const Carried& each : carried_) {
      if (each.is_carried() && &each != &left_out) roots.push_back(each.next);
    }
    return dependencies_of(roots);
  }

  bool is_read(Value x, const Carried& left_out) const {
    return std::ranges::contains(needed_without(left_out), &x.producer());
  }

  /// A buffer that is only appended to, or scattered into, is made after the loop from the pieces.
  void turn_into_rows(Carried& each) {
    const Node& update = each.next.producer();
    if (each.is_invariant || (update.op() != Op::Concat && update.op() != Op::Scatter)) return;
    if (update.input(0) != each.input || (update.op() == Op::Concat && update.inputs().size() != 2)) return;
    const size_t first_row = rows_.size();
    rows_.insert(rows_.end(), update.inputs().begin() + 1, update.inputs().end());
    const auto is_own = [&](const Size& size) { return is_local(*body_, size); };
    const auto varies = [&](Value row) { return std::ranges::any_of(row.shape(), is_own); };
    Bindings mentioned;
    for (const Node* node : needed_without(each)) collect_symbols(*node, mentioned);
    const auto is_asked_for = [&](const Size& size) { return is_own(size) && mentioned.contains(*size.symbol_name()); };
    if (is_read(each.input, each) || std::any_of(rows_.begin() + first_row, rows_.end(), varies) ||
        std::ranges::any_of(each.type.shape, is_asked_for)) {
      return rows_.resize(first_row);
    }
    each.first_row = first_row;
    each.assemble = [&update, initial = each.initial](std::span<const Value> rows) {
      if (update.op() == Op::Scatter) {
        const Values operands{initial, merge_axes(rows[0], 0, 2), merge_axes(rows[1], 0, 2)};
        return make(initial.graph(), Op::Scatter, operands, update.attributes());
      }
      const int64_t axis = update.attributes().integer("axis");
      Integers order = axes_between(1, rows[0].rank());
      order.insert(order.begin() + axis, 0);
      return concat({initial, merge_axes(transpose(rows[0], order), axis, axis + 2)}, axis);
    };
  }

  /// The types of the node's results. Adds the symbols that it sets.
  std::vector<Type> result_types(const Size& count, Shape& sets) {
    std::vector<Type> types;
    for (const Carried& each : carried_) {
      if (each.is_carried()) types.push_back(each.type);
    }
    for (const Value row : rows_) {
      Shape& shape = types.emplace_back(Type{row.dtype(), {count}}).shape;
      for (const Size& size : row.shape())
        shape.push_back(is_local(*body_, size) ? scoped_symbol(*body_, "row", std::to_string(symbol_count_++)) : size);
    }
    for (const Type& type : types) {
      for (const Size& size : type.shape) {
        if (is_local(*body_, size) && !std::ranges::contains(sets, size)) sets.push_back(size);
      }
    }
    return types;
  }

  Values finish(const Size& trips, bool is_counted, size_t given_rows) {
    Values operands, inputs, captured;
    for (const Carried& each : carried_) {
      if (!each.is_carried()) continue;
      operands.push_back(each.initial);
      inputs.push_back(each.input);
      outputs_.push_back(each.next);
    }
    outputs_.append_range(rows_);
    Shape sets;
    const std::vector<Type> types = result_types(is_counted ? trips : scoped_symbol(*body_, "trips", ""), sets);
    Values raw;
    if (!types.empty()) {
      note_captures(*body_, outputs_, captured);
      const Subgraphs subgraphs{close_subgraph(*body_, inputs, captured, outputs_)};
      Attributes attributes = control_attributes(types, std::move(sets));
      attributes.set("carried", std::ssize(inputs));
      attributes.set("trips", Shape{trips});
      attributes.set("uses", outer_symbols(subgraphs));
      operands.append_range(captured);
      raw = graph_.add(Op::Loop, std::move(operands), std::move(attributes), nullptr, subgraphs).outputs();
    }

    const std::span<const Value> stacked = std::span(raw).subspan(inputs.size());
    Values results;
    auto last = raw.begin();
    for (const Carried& each : std::span(carried_).first(carried_.size() - 1)) {
      results.push_back(each.is_carried() ? *last++
                        : each.assemble   ? each.assemble(stacked.subspan(each.first_row))
                                          : each.initial);
    }
    results.insert(results.end(), stacked.begin(), stacked.begin() + given_rows);
    return results;
  }

  Graph& graph_;
  Size trips_;
  std::vector<Carried> carried_;  ///< The last is the iteration's number.
  std::shared_ptr<Graph> body_;
  Value proceed_;
  Values rows_;
  Values outputs_;
  int symbol_count_ = 0;
};

Size truth_of(Value condition) { return condition ? read_size(cast(condition, DType::Bool)) : 1; }

/// For a loop whose first iteration changes a rank, as when a sum starts from a scalar.
Values with_first_iteration_apart(Graph& graph, const Size& trips, const Values& initial, const LoopBody& body) {
  graph.require(1, Requirement::Relation::AtMost, trips,
                "the loop changes the rank of what it carries, so it must run at least {} time, not {}");
  const Iteration first = body(graph, scalar(graph, 0, DType::I64), initial);
  Values results = LoopBuilder(graph, max(trips - 1, 0), first.carried, 1).build(body, truth_of(first.proceed));
  for (size_t index = initial.size(); const Value row : first.rows) {
    Value& later = results.at(index++);
    Shape shape = row.shape();
    shape.insert(shape.begin(), later.size(0));
    later = concat({unsqueeze(row, {0}), reshape(later, shape)}, 0);
  }
  return results;
}

}  // namespace

Values loop(Graph& graph, Value trips, Value proceed, const Values& initial, const LoopBody& body) {
  const Size most = trips ? min(max(read_size(trips), 0), Size::kLargest) : Size::kLargest;
  const Size starts = truth_of(proceed);
  if (std::ranges::count(graph.scope(), 'b') >= kDeepestLoop) fail("loops nest more than {} deep", kDeepestLoop);
  try {
    return LoopBuilder(graph, most, initial, 0).build(body, starts);
  } catch (const RankChanges&) {
    return with_first_iteration_apart(graph, most * starts, initial, body);
  }
}

}  // namespace kiln
