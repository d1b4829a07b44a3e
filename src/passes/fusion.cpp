// Turns a partition into Fused nodes. Bodies are built from the last region to the first, so that each knows what later
// ones read of it and in which types; the nodes are then added from first to last.
#include "passes/fusion.h"

#include <algorithm>
#include <map>

#include "ir/region.h"
#include "ops/builder.h"
#include "passes/fusion_order.h"
#include "passes/fusion_partition.h"
#include "passes/fusion_reads.h"
#include "passes/lowering.h"
#include "passes/rewrite.h"
#include "passes/storage.h"

namespace kiln {
namespace {

/// A value, and the type in which it lies in memory.
struct Stored {
  Value value;
  DType dtype;

  bool operator==(const Stored&) const = default;
  bool operator<(const Stored& other) const {
    return std::pair(value.producer().id(), dtype) < std::pair(other.value.producer().id(), other.dtype);
  }
};

struct Draft {
  std::shared_ptr<Graph> body = std::make_shared<Graph>();
  std::vector<Stored> reads;   ///< One for each input of the body.
  std::vector<Stored> writes;  ///< One for each output.
  std::map<Stored, Value> inputs;
  Origin origin;
};

class Outliner {
 public:
  Outliner(Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        order_(run_order(graph)),
        partition_(partition(graph, order_, target)),
        storage_(order_, target),
        positions_(graph.next_id()),
        drafts_(partition_.region_count) {
    int position = 0;
    for (const Node* node : order_) positions_[node->id()] = position++;
  }

  /// Whether some attention's operands need the range of f32, where the target's own kernel takes them narrow.
  bool has_wide_attention() const {
    return std::ranges::any_of(order_, [&](const Node* node) {
      return node->op() == Op::Attention && node->output().dtype() == DType::F32 &&
             storage_.dtype_read(*node, 0, node->input(0)) != target_.storage;
    });
  }

  void run() {
    const Values outputs = graph_.output_values();
    for (const Value output : outputs) ask_for({without_reshapes(output), output.dtype()});
    for (int region = partition_.region_count - 1; region >= 0; --region) draft_body(region);
    for (const Draft& draft : drafts_) add_region(draft);

    std::unordered_set<Value> taken;
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Value output = outputs[index];
      Value result = in_memory({without_reshapes(output), output.dtype()});
      if (result.op() != Op::Fused || !taken.insert(result).second) result = add_copy(result, output.dtype());
      graph_.set_output(index, alias(result, output.shape()));
    }
    graph_.erase_dead();
  }

 private:
  /// Has the value's home write it in this type, if it can. If not, in_memory() converts it.
  void ask_for(Stored stored) {
    const auto home = partition_.homes.find(stored.value);
    if (home == partition_.homes.end()) return;
    std::vector<Stored>& writes = drafts_[home->second].writes;
    if (!may_narrow(stored.value.producer(), target_)) stored.dtype = stored.value.dtype();
    if (stands_alone(stored.value.producer(), target_) && !writes.empty()) {
      if (writes[0].dtype != stored.dtype) writes[0].dtype = stored.value.dtype();
      return;
    }
    if (stored.value.dtype() != DType::F32) stored.dtype = stored.value.dtype();
    if (std::find(writes.begin(), writes.end(), stored) == writes.end()) writes.push_back(stored);
  }

  /// The value that the node reads from memory for this operand, or null if the region computes the operand.
  Value loaded_for(const Node& node, size_t index, int region) const {
    const Value base = view_base(node, index, target_);
    const Value value = base ? base : node.input(index);
    const auto home = partition_.homes.find(base ? stored_form(base, target_.storage) : value);
    if (home != partition_.homes.end()) return home->second == region ? Value() : value;
    return base || value.op() == Op::Input || is_precomputed(value) ? value : Value();
  }

  /// The nodes that the region evaluates, each after its operands. Views of memory are left out.
  std::vector<const Node*> members(int region) const {
    std::vector<const Node*> nodes;
    std::unordered_set<Value> seen;
    const auto visit = [&](Value value) {
      if (seen.insert(value).second) nodes.push_back(&value.producer());
    };
    for (const Stored& stored : drafts_[region].writes) visit(stored.value);
    for (size_t next = 0; next < nodes.size(); ++next) {
      const Node& node = *nodes[next];
      for (size_t index = 0; index < node.inputs().size(); ++index) {
        if (!loaded_for(node, index, region)) visit(node.input(index));
      }
    }
    std::sort(nodes.begin(), nodes.end(),
              [&](const Node* a, const Node* b) { return positions_[a->id()] < positions_[b->id()]; });
    return nodes;
  }

  /// The stored form of a value that is read, unless that lives only inside the region that widens it.
  Value source_of(Value value) const {
    const Value form = stored_form(value, target_.storage);
    const bool is_stored = partition_.homes.contains(form) || form.op() == Op::Input || form.is_constant();
    return is_stored ? form : without_reshapes(value);
  }

  Value read(Draft& draft, Stored stored) {
    if (const auto found = draft.inputs.find(stored); found != draft.inputs.end()) return found->second;
    draft.reads.push_back(stored);
    ask_for({source_of(stored.value), stored.dtype});
    return draft.inputs[stored] = draft.body->add_input({}, stored.value.type());
  }

  /// Builds in the body the movement ops that lead from a value in memory to `view`.
  Value read_view(Draft& draft, Value view, Stored base) {
    if (view == base.value) return read(draft, base);
    return copy_into(draft, view.producer(), {read_view(draft, view.producer().input(0), base)});
  }

  Value copy_into(Draft& draft, const Node& node, Values operands) {
    for (const Value counter : graph_.counters(node)) {
      // What has a NonZero's count in its shape was made after it.
      const auto is_counted = [&](const Stored& stored) {
        return stored.value.count().depends_on(*counter.size(0).symbol_name()) && stored.value.op() != Op::Reshape;
      };
      if (std::none_of(draft.reads.begin(), draft.reads.end(), is_counted)) read(draft, {counter, counter.dtype()});
    }
    return draft.body->add_copy(node, std::move(operands)).output();
  }

  void draft_body(int region) {
    Draft& draft = drafts_[region];
    std::unordered_map<Value, Value> copies;
    const Node* namesake = nullptr;
    for (const Node* node : members(region)) {
      draft.body->set_origin(node->origin());
      Values operands;
      for (size_t index = 0; index < node->inputs().size(); ++index) {
        const Value operand = node->input(index);
        const Value loaded = loaded_for(*node, index, region);
        operands.push_back(loaded ? read_view(draft, operand, {loaded, storage_.dtype_read(*node, index, loaded)})
                                  : copies.at(operand));
      }
      copies[node->output()] = copy_into(draft, *node, std::move(operands));
      if (namesake == nullptr || !(is_anchor(*namesake) || namesake->op() == Op::Reduce)) namesake = node;
    }
    std::sort(draft.writes.begin(), draft.writes.end(), [&](const Stored& a, const Stored& b) {
      return std::pair(positions_[a.value.producer().id()], a.dtype) <
             std::pair(positions_[b.value.producer().id()], b.dtype);
    });
    for (const Stored& stored : draft.writes) draft.body->add_output({}, copies.at(stored.value));
    if (namesake != nullptr) draft.origin = namesake->origin();
  }

  /// Unlike reshape(), it never folds.
  Value alias(Value value, const Shape& shape) {
    return value.shape() == shape ? value : graph_.add(Op::Reshape, {value}, {{"shape", shape}}).output();
  }

  /// The value in the lowered graph. It is no Reshape, unless of a constant.
  Value in_memory(Stored stored) {
    if (const auto found = lowered_.find(stored); found != lowered_.end()) return found->second;
    const Value value = stored.value;
    if (value.dtype() == stored.dtype) return value;
    if (value.is_constant()) return cast(value, stored.dtype);
    return lowered_[stored] = add_copy(in_memory({value, value.dtype()}), stored.dtype);
  }

  Value add_copy(Value source, DType dtype) {
    auto body = std::make_shared<Graph>();
    body->add_output({}, body->add_input({}, {dtype == source.dtype() ? dtype : DType::F32, source.shape()}));
    return add_fused({source}, std::move(body), {dtype}, source.producer().origin()).output();
  }

  const Node& add_fused(Values inputs, std::shared_ptr<Graph> body, const std::vector<DType>& dtypes, Origin origin) {
    Integers narrow;
    for (int64_t index = 0; index < std::ssize(dtypes); ++index) {
      if (dtypes[index] != body->outputs()[index].value.dtype()) narrow.push_back(index);
    }
    graph_.set_origin(std::move(origin));
    return graph_.add(Op::Fused, std::move(inputs), {{"narrow", narrow}, {"dtype", target_.storage}}, std::move(body));
  }

  void add_region(const Draft& draft) {
    if (draft.writes.empty()) return;
    Values inputs;
    for (const auto& [value, dtype] : draft.reads) {
      inputs.push_back(alias(in_memory({source_of(value), dtype}), value.shape()));
    }
    std::vector<DType> dtypes;
    for (const Stored& stored : draft.writes) dtypes.push_back(stored.dtype);
    const Node& fused = add_fused(std::move(inputs), draft.body, dtypes, draft.origin);
    for (int index = 0; index < fused.output_count(); ++index) lowered_[draft.writes[index]] = fused.output(index);
  }

  Graph& graph_;
  const Target& target_;
  std::vector<const Node*> order_;
  Partition partition_;
  Storage storage_;
  std::vector<int> positions_;  ///< In the run order, by node id.
  std::vector<Draft> drafts_;
  std::map<Stored, Value> lowered_;
};

}  // namespace

void fuse(Graph& graph, const Target& target) {
  graph.erase_dead();
  Outliner outliner(graph, target);
  if (outliner.has_wide_attention()) {
    Target plainer = target;
    plainer.claims = [&](const Node& node) { return node.op() != Op::Attention && target.claims(node); };
    inline_composites(graph, plainer);
    return fuse(graph, plainer);
  }
  outliner.run();
  dump_after("fuse", graph);
}

}  // namespace kiln
