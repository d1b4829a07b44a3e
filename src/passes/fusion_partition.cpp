// Two sweeps. Forwards, each anchor and Reduce opens a region, and elementwise work joins the latest region that it
// depends on, if it reads that region's values element for element. Backwards, the work that is left moves into the
// region that uses it, or is stored: by its earliest user if that can be done, else by a Loop of its own.
//
// Every region has a time, and work joins only a region that is later than all else it depends on and no later than any
// of its users. So there is never a cycle, and none is searched for.
#include "passes/fusion_partition.h"

#include <algorithm>
#include <limits>
#include <map>

#include "ir/region.h"
#include "passes/fusion_reads.h"
#include "passes/lowering_norms.h"
#include "passes/lowering_reductions.h"
#include "passes/quantized.h"

namespace kiln {
namespace {

/// Costs count the loads and simple operations that one element takes.
constexpr int kCheap = 16;
constexpr int kMostDuplicated = 40;
constexpr int kExpensive = kMostDuplicated + 1;
/// How many regions back work looks for a sibling to share a launch with.
constexpr int kSiblingReach = 4;
/// How many elementwise ops join a region in each sweep. More would save no time, and back ends recurse through them.
constexpr int kMostJoined = 256;

int own_cost(const Node& node) {
  switch (node.op()) {
    case Op::Constant:
    case Op::Sizes:
    case Op::Iota: return 0;
    case Op::Exp:
    case Op::Log:
    case Op::Sin:
    case Op::Cos:
    case Op::Tanh:
    case Op::Erf:
    case Op::Power:
    case Op::Gelu: return kExpensive;
    case Op::Sqrt: return kCheap;
    case Op::Divide:
    case Op::Remainder: {
      // A GPU has no instruction that divides integers.
      const bool is_long =
          is_integer(node.output().dtype()) && !node.input(1).is_constant() && node.output().count() != 1;
      return is_long ? kExpensive : 1;
    }
    default: return is_strided(node.op()) ? 0 : 1;
  }
}

bool is_elementwise(const Node& node) { return class_of(node.op()) == OpClass::Elementwise || node.op() == Op::Gelu; }

/// Whether it is better to store this view than the work beneath it, which nothing else reads: the view is then taken
/// once, and not at every read.
bool is_better_stored(const Node& view) {
  if (view.op() != Op::Transpose && view.op() != Op::Slice) return false;
  Value work = view.input(0);
  while (work.op() == Op::Reshape && work.has_one_user()) work = work.producer().input(0);
  return work.has_one_user() && !is_strided(work.op());
}

bool same_domain(const Node& a, const Node& b) {
  return a.input(0).shape() == b.input(0).shape() && a.attributes().integers("axes") == b.attributes().integers("axes");
}

/// A region opened by the forward sweep has the time {its number, 0}. A Loop has the first half of its earliest user's
/// time, and a second half below all that came before.
using Time = std::pair<int, int>;
constexpr Time kEnd{std::numeric_limits<int>::max(), 0};

struct Group {
  const Node* root;      ///< The node that opened it.
  bool takes_full_size;  ///< Whether it may write more values as large as its anchor's result, or its domain.
  int joined_forwards = 0;
  int joined_backwards = 0;

  bool has_row_totals() const { return !row_totals_of(*root).empty(); }
  const Shape& domain() const { return (root->op() == Op::Reduce ? root->input(0) : root->output()).shape(); }
  /// The shape of a value that has one element for each row.
  Shape row_shape() const {
    Shape shape = root->output().shape();
    if (has_row_totals()) shape.back() = 1;
    return shape;
  }

  bool may_write(Value value) const {
    if (root->op() != Op::Reduce)
      return takes_full_size && (!has_row_totals() || value.count() == root->output().count());
    return value.count() == root->output().count() || (takes_full_size && value.count() == root->input(0).count());
  }
};

/// How a value's elements line up with those of a region.
enum class Alignment { None, Element, Row };

/// How one region reads a value.
struct Use {
  const Node* through = nullptr;  ///< The nearest op that changes the index. Null where element i reads element i.
  bool repeated = false;          ///< Whether an element would be evaluated more than once.
  bool in_memory = false;

  bool is_aligned() const { return through == nullptr && !repeated && !in_memory; }
};

/// What it takes to evaluate one element of a value. By default, a load.
struct Effort {
  int cost = 1;
  bool reads_memory = true;
  bool trivial = true;  ///< Whether several regions may each evaluate it.
};

struct Facts {
  bool only_reduced = false;              ///< Whether a Reduce is its only purpose.
  bool in_memory = false;                 ///< Whether an anchor or the caller reads it.
  int latest = -1;                        ///< The last forward region that it depends on.
  Alignment alignment = Alignment::None;  ///< With that region.
  const Node* totalled_by = nullptr;      ///< The MatMul whose region a row total joins.
  Effort effort;
  std::optional<Time> home;
  std::map<Time, Use> uses;
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, const std::vector<const Node*>& order, const Target& target)
      : graph_(graph), order_(order), target_(target), facts_(graph.next_id()) {}

  Partition run() {
    for (const Value output : graph_.output_values()) store(without_reshapes(output), kEnd);
    std::for_each(order_.rbegin(), order_.rend(), [&](const Node* node) { survey(*node); });
    for (const Node* node : order_) sweep_forwards(*node);
    std::for_each(order_.rbegin(), order_.rend(), [&](const Node* node) { sweep_backwards(*node); });

    std::map<Time, int> numbers;
    for (const auto& [time, group] : groups_) numbers.emplace(time, numbers.size());
    Partition result{{}, static_cast<int>(numbers.size())};
    for (const Node* node : order_) {
      if (const std::optional<Time>& home = of(node->output()).home) result.homes[node->output()] = numbers.at(*home);
    }
    return result;
  }

 private:
  Facts& of(Value value) { return facts_[value.producer().id()]; }
  const Group& forward_group(int number) const { return groups_.at({number, 0}); }

  void store(Value value, Time deadline) {
    if (value.is_constant()) return;
    of(value).in_memory = true;
    add_use(value, deadline, {.in_memory = true});
  }

  void add_use(Value value, Time time, Use use) {
    const auto [entry, is_new] = of(value).uses.emplace(time, use);
    Use& merged = entry->second;
    merged.repeated = merged.repeated || use.repeated || merged.through != use.through;
    merged.in_memory = merged.in_memory || use.in_memory;
  }

  /// Notes what the node's users tell of it, and what it tells of its operands.
  void survey(const Node& node) {
    const Value value = node.output();
    if (value.has_one_user()) {
      const Node& user = *value.users().front();
      of(value).only_reduced = user.op() == Op::Reduce || (!is_anchor(user) && of(user.output()).only_reduced);
    }
    if (!is_anchor(node)) return;
    for (const Node* total : row_totals_of(node)) of(total->output()).totalled_by = &node;
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      of(stored_form(view_base(node, index, target_), target_.storage)).in_memory = true;
    }
  }

  void sweep_forwards(const Node& node) {
    Facts& facts = of(node.output());
    for (const Value operand : node.inputs()) facts.latest = std::max(facts.latest, of(operand).latest);
    bool awaits_count = false;
    for (const Value counter : graph_.counters(node)) {
      awaits_count = awaits_count || of(counter).latest >= facts.latest;
      facts.latest = std::max(facts.latest, of(counter).latest);
    }

    if (stands_alone(node, target_)) {
      settle(node, open(node, false), Alignment::None);
    } else if (is_anchor(node)) {
      settle(node, group_for_anchor(node), Alignment::Element);
    } else if (is_run_sum(node) && can_sum_runs(node)) {
      settle(node, facts.latest, Alignment::None);
    } else if (node.op() == Op::Reduce) {
      settle(node, group_for_reduce(node), Alignment::Row);
    } else if (const Alignment alignment = epilogue_alignment(node); alignment != Alignment::None) {
      settle(node, facts.latest, alignment);
      ++groups_.at(*facts.home).joined_forwards;
    } else {
      if (node.op() == Op::Reshape && !awaits_count) facts.alignment = of(node.input(0)).alignment;
      facts.effort = estimate(node);
    }
  }

  int open(const Node& root, bool takes_full_size) {
    const int number = static_cast<int>(groups_.size());
    groups_.emplace(Time{number, 0}, Group{&root, takes_full_size});
    return number;
  }

  void settle(const Node& node, int group, Alignment alignment) {
    Facts& facts = of(node.output());
    facts.latest = group;
    facts.alignment = alignment;
    facts.home = Time{group, 0};
  }

  bool reduces_like(int group, const Node& reduce) const {
    const Node& root = *forward_group(group).root;
    return root.op() == Op::Reduce && same_domain(root, reduce);
  }

  /// A Reduce that joins the anchor may have opened its region already.
  int group_for_anchor(const Node& anchor) {
    std::optional<Time>& home = of(anchor.output()).home;
    if (!home) home = Time{open(anchor, true), 0};
    return home->first;
  }

  bool can_sum_runs(const Node& reduce) {
    const Value terms = reduce.input(0), runs = terms.op() == Op::Multiply ? terms.producer().input(0) : terms;
    if (of(runs).alignment != Alignment::Element) return false;
    const Group& group = forward_group(of(runs).latest);
    return group.root->op() == Op::MatMul && !group.has_row_totals() &&
           group.domain().back().known_factor() % kSummedRun == 0;
  }

  int group_for_reduce(const Node& reduce) {
    if (const Node* product = of(reduce.output()).totalled_by) return group_for_anchor(*product);
    const Facts& operand = of(reduce.input(0));
    if (operand.alignment == Alignment::Element && reduces_like(operand.latest, reduce)) return operand.latest;
    const int count = static_cast<int>(groups_.size());
    for (int group = std::max(operand.latest + 1, count - kSiblingReach); group < count; ++group) {
      if (reduces_like(group, reduce)) return group;
    }
    return open(reduce, !has_few_long_rows(reduce.input(0).shape(), reduce.attributes().integers("axes"), target_));
  }

  /// How the node would line up with the latest region that it depends on. None if it should not join it.
  Alignment epilogue_alignment(const Node& node) {
    const Facts& facts = of(node.output());
    // Bytes are widened where they are read.
    if (!is_elementwise(node) || facts.latest < 0 || is_widened_byte(node.output())) return Alignment::None;
    const Group& group = forward_group(facts.latest);
    if (group.joined_forwards == kMostJoined) return Alignment::None;
    Alignment result = Alignment::None;
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      const Value operand = node.input(index);
      if (of(operand).latest != facts.latest) continue;
      Alignment alignment = of(operand).alignment;
      if (repeats_operand(node, index)) {
        const bool spreads_along_row = alignment == Alignment::Row && operand.shape() == group.row_shape() &&
                                       node.output().shape() == group.domain();
        alignment = spreads_along_row && group.takes_full_size ? Alignment::Element : Alignment::None;
      }
      // The square in a norm belongs with its Reduce: here it would be a second output, beside what it squares.
      const bool is_prologue = facts.only_reduced && !operand.has_one_user() && is_anchor(*group.root);
      if (alignment == Alignment::None || is_prologue) return Alignment::None;
      result = alignment;
    }
    // Back ends tell a value for each row by its count, which must then be spelled as the Reduce's is.
    return result == Alignment::Row && node.output().count() != product(group.row_shape()) ? Alignment::None : result;
  }

  Effort estimate(const Node& node) {
    Effort effort{.cost = own_cost(node), .reads_memory = false};
    for (const Value operand : node.inputs()) {
      const Effort below = of(operand).in_memory ? Effort() : of(operand).effort;
      effort.cost = std::min(effort.cost + below.cost, kExpensive);
      effort.reads_memory = effort.reads_memory || below.reads_memory;
      effort.trivial = effort.trivial && below.trivial;
    }
    const bool only_moves =
        (class_of(node.op()) == OpClass::Movement && node.op() != Op::Gather) || is_widening(node.output());
    effort.trivial = effort.trivial && effort.cost <= kMostDuplicated && (only_moves || !effort.reads_memory);
    return effort;
  }

  void sweep_backwards(const Node& node) {
    Facts& facts = of(node.output());
    const bool is_left = !facts.home && !facts.uses.empty();
    if (is_left && !may_inline(node)) facts.home = group_to_store(node);
    const std::map<Time, Use> uses = facts.home ? std::map<Time, Use>{{*facts.home, {}}} : std::move(facts.uses);
    if (uses.empty()) return;
    if (is_left && is_elementwise(node)) ++groups_.at(uses.begin()->first).joined_backwards;

    const bool keeps_index = is_elementwise(node) || node.op() == Op::Reshape || node.op() == Op::Reduce;
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      if (const Value base = view_base(node, index, target_)) {
        store(stored_form(base, target_.storage), uses.begin()->first);
        continue;
      }
      const bool repeats = repeats_operand(node, index);
      for (const auto& [time, use] : uses) {
        add_use(node.input(index), time, {keeps_index && !repeats ? use.through : &node, use.repeated || repeats});
      }
    }
  }

  bool is_full(Time time) const { return groups_.at(time).joined_backwards >= kMostJoined; }

  bool may_inline(const Node& node) {
    const Facts& facts = of(node.output());
    if (node.output().is_constant()) return true;
    if (std::any_of(facts.uses.begin(), facts.uses.end(), [](const auto& use) { return use.second.in_memory; }))
      return false;
    if (facts.effort.trivial) return true;
    if (is_strided(node.op()) && !is_better_stored(node)) return true;
    if (is_elementwise(node) && is_full(facts.uses.begin()->first)) return false;
    return facts.uses.size() == 1 && (!facts.uses.begin()->second.repeated || facts.effort.cost <= kCheap);
  }

  Time group_to_store(const Node& node) {
    const auto& [deadline, use] = *of(node.output()).uses.begin();
    if (use.is_aligned() && groups_.at(deadline).may_write(node.output()) && !is_full(deadline)) return deadline;
    if (const std::optional<Time> host = launch_to_share(node.output(), deadline)) return *host;
    return groups_.emplace(Time{deadline.first, -++loop_count_}, Group{&node, true}).first->first;
  }

  /// A region just before the deadline that can write the value on the side: a Loop of the same shape, or Rows with
  /// one row for each of its elements, as the embedding has for an attention mask.
  std::optional<Time> launch_to_share(Value value, Time deadline) {
    if (!target_.computes_indices) return std::nullopt;
    auto group = std::make_reverse_iterator(groups_.lower_bound(deadline));
    for (int tried = 0; tried < kSiblingReach && group != groups_.rend(); ++tried, ++group) {
      const auto& [time, candidate] = *group;
      if (time.first <= of(value).latest) break;
      if (is_full(time)) continue;
      const Value root = candidate.root->output();
      const bool is_loop = time.second < 0;
      if (is_loop && time.first == deadline.first && root.shape() == value.shape()) return time;
      if (root.op() == Op::Reduce && root.count() == value.count() && of(value).effort.cost <= kCheap) return time;
    }
    return std::nullopt;
  }

  const Graph& graph_;
  const std::vector<const Node*>& order_;
  const Target& target_;
  std::vector<Facts> facts_;  ///< By node id.
  std::map<Time, Group> groups_;
  int loop_count_ = 0;
};

}  // namespace

Partition partition(const Graph& graph, const std::vector<const Node*>& order, const Target& target) {
  return Partitioner(graph, order, target).run();
}

}  // namespace kiln
