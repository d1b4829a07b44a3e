#include "passes/rewrite.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <unordered_set>

#include "base/error.h"
#include "ir/text.h"
#include "ops/builder.h"
#include "ops/builder_folding.h"

namespace kiln {
namespace {

/// Far more than rewrites that converge ever need.
constexpr int64_t kMostStepsPerNode = 1000;

class Driver {
 public:
  Driver(Graph& graph, std::string_view pass, const std::vector<Rewrite>& rewrites)
      : graph_(graph), pass_(pass), rewrites_(rewrites), most_steps_(kMostStepsPerNode * graph.next_id()) {}

  /// Visits each node after its inputs, and again whenever a rewrite changes one of them.
  bool sweep() {
    const int64_t steps_before = steps_;
    schedule(graph_.nodes());
    while (!stack_.empty()) {
      const Node& node = *stack_.back();
      stack_.pop_back();
      waiting_[node.id()] = false;
      if (!node.is_erased() && node.output_count() == 1) visit(node);
    }
    return steps_ > steps_before;
  }

 private:
  void schedule(const std::vector<Node*>& nodes) {
    waiting_.resize(graph_.next_id());
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (!waiting_[(*node)->id()]) stack_.push_back(*node);
      waiting_[(*node)->id()] = true;
    }
  }

  /// Schedules the nodes under `root` that were built since `first_id`, inputs first.
  void schedule_new(Node& root, int first_id) {
    std::vector<Node*> fresh;
    std::unordered_set<const Node*> seen;
    for (std::vector<Node*> pending{&root}; !pending.empty();) {
      Node* node = pending.back();
      pending.pop_back();
      if (node->id() < first_id || !seen.insert(node).second) continue;
      fresh.push_back(node);
      for (const Value input : node->inputs()) pending.push_back(&input.producer());
    }
    std::sort(fresh.begin(), fresh.end(), [](const Node* a, const Node* b) { return a->id() < b->id(); });
    schedule(fresh);
  }

  /// The operands of an erased node, and in place of those erased with it, theirs.
  static Values operands_of_erased(const Node& node) {
    Values operands;
    for (const Value operand : node.inputs()) {
      const Values& deeper = operand.producer().is_erased() ? operand.producer().inputs() : Values{operand};
      operands.append_range(deeper);
    }
    return operands;
  }

  void visit(const Node& node) {
    graph_.set_origin(node.origin());
    if (node.op() != Op::Input && apply(fold, node)) return;
    for (const Rewrite& candidate : rewrites_) {
      if (apply(candidate, node)) return;
    }
  }

  bool apply(const Rewrite& candidate, const Node& node) {
    const int first_id = graph_.next_id();
    const Value old = node.output();
    const std::optional<Value> proposed = candidate(node);
    if (!proposed && graph_.next_id() == first_id) return false;
    const Value replacement = reshape(proposed.value_or(old), old.shape());
    if (replacement != old) {
      if (++steps_ > most_steps_) fail("{}: the pass \"{}\" does not settle. Please report this", node.origin(), pass_);
      schedule(old.users());
      substitute(old, replacement);
      schedule_new(replacement.producer(), first_id);
    }
    graph_.erase_dead(first_id);
    if (replacement == old) return false;
    // Many rewrites wait for an operand to lose its other users.
    for (const Value operand : operands_of_erased(node)) {
      if (operand.users().size() == 1) schedule(operand.users());
    }
    return true;
  }

  Graph& graph_;
  std::string_view pass_;
  const std::vector<Rewrite>& rewrites_;
  int64_t most_steps_;
  int64_t steps_ = 0;
  std::vector<const Node*> stack_;
  std::vector<bool> waiting_;  ///< By node id.
};

}  // namespace

bool rewrite(Graph& graph, std::string_view pass, const std::vector<Rewrite>& rewrites) {
  graph.erase_dead();
  Driver driver(graph, pass, rewrites);
  if (!driver.sweep()) return false;
  // A rewrite may look further than its node's operands, or at their users.
  while (driver.sweep()) continue;
  dump_after(pass, graph);
  return true;
}

void substitute(Value old, Value replacement) {
  if (replacement.dtype() != old.dtype()) fail("{} cannot replace {}", replacement.type(), old.type());
  old.graph().replace(old, reshape(replacement, old.shape()));
}

void dump_after(std::string_view pass, const Graph& graph) {
  const char* wanted = std::getenv("TENSORKILN_DUMP");
  if (wanted == nullptr || (wanted != pass && wanted != std::string_view("all"))) return;
  std::fputs(format("# after {}\n{}\n", pass, to_text(graph, kTerse)).c_str(), stderr);
}

}  // namespace kiln
