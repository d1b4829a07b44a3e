// Level n is stage n, followed by the control nodes that need nothing later. Control nodes go as early as they can, so
// that the host reads many sizes in one wait. Other nodes go as late as they can, to stay beside their users.
#include "stages/cut.h"

#include <algorithm>

#include "base/format.h"
#include "ir/control.h"

namespace kiln {
namespace {

/// Whether each stage that needs the value makes its own.
bool is_remade(Value x) { return x.is_constant() || x.op() == Op::Sizes || x.op() == Op::Iota; }

Values dependencies(const Node& node) {
  Values values = node.graph().counters(node);
  values.append_range(node.inputs());
  return values;
}

/// The host works out a size that is only being named.
Values tensors_read_by(const Node& control) {
  return control.op() == Op::ReadSize && control.input(0).op() == Op::Sizes ? Values() : control.inputs();
}

class Cutter {
 public:
  Cutter(const Graph& graph, const Values& outputs, const IsKnown& is_known)
      : graph_(graph), nodes_(graph.nodes()), agenda_(graph.requirements(), is_known) {
    assign_levels();
    for (const Value output : outputs) export_value(output, last_level_);
    for (const Node* node : nodes_) {
      members_[levels_.at(node)].push_back(node);
      if (node->op() == Op::NonZero) export_value(node->output(), last_level_);
      for (const Value input : is_control(node) ? tensors_read_by(*node) : node->inputs()) {
        if (is_control(node) || (!is_remade(input) && level_of(input) < levels_.at(node)))
          export_value(input, levels_.at(node));
      }
    }
  }

  std::vector<Piece> run() {
    for (int level = 0; level <= last_level_; ++level) {
      add_stage(level);
      for (const Node* node : members_[level]) {
        if (!is_control(node)) continue;
        pieces_.push_back({agenda_.take_due(), nullptr, node, tensors_read_by(*node), node->outputs()});
        learn(*node);
      }
    }
    pieces_.push_back({agenda_.take_due()});
    return std::move(pieces_);
  }

 private:
  int level_of(Value x) const { return levels_.at(&x.producer()); }

  void assign_levels() {
    for (const Node* node : nodes_) {
      int level = 0;
      for (const Value each : dependencies(*node))
        level = std::max(level, level_of(each) + (is_control(&each.producer()) ? 1 : 0));
      levels_[node] = level;
      if (is_control(node)) last_level_ = std::max(last_level_, level + 1);
    }
    for (const Node* node : nodes_) {
      if (!is_control(node)) levels_[node] = last_level_;
    }
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      for (const Value each : dependencies(**node)) {
        int& level = levels_.at(&each.producer());
        level = std::min(level, levels_.at(*node));
      }
    }
  }

  /// Has a stage write the value, by `level` at the latest, unless it is in memory anyway.
  void export_value(Value x, int level) {
    if (x.op() == Op::Input || is_control(&x.producer()) || !exported_.insert(x).second) return;
    writes_[std::min(level, level_of(x))].push_back(x);
  }

  void add_stage(int level) {
    if (!writes_.contains(level)) return;
    Piece piece{agenda_.take_due(),
                std::make_unique<Graph>(format("{}{}s", graph_.scope(), level)),
                nullptr,
                {},
                writes_[level]};
    Graph& stage = *piece.stage;
    std::unordered_map<Value, Value> copies;
    const auto copy = [&](const Node& node, const auto& operand) {
      Values operands;
      for (const Value input : node.inputs()) operands.push_back(operand(input));
      copies[node.output()] = stage.add_copy(node, std::move(operands)).output();
    };
    const auto operand = [&](Value x) {
      if (copies.contains(x)) return copies[x];
      if (!is_remade(x)) return copies[x] = stage.add_input({}, piece.reads.emplace_back(x).type());
      for (const Node* node : x.is_constant() ? dependencies_of({&x, 1}) : std::vector{&x.producer()})
        copy(*node, [&](Value input) { return copies.at(input); });
      return copies[x];
    };
    for (const Node* node : members_[level]) {
      if (is_control(node) || node->op() == Op::Input || is_remade(node->output())) continue;
      stage.set_origin(node->origin());
      copy(*node, operand);
      learn(*node);
    }
    for (const Value write : piece.writes) stage.add_output({}, operand(write));
    Bindings mentioned;
    collect_symbols(stage, mentioned);
    for (const Requirement& requirement : agenda_.within(mentioned)) stage.require(requirement);
    pieces_.push_back(std::move(piece));
  }

  void learn(const Node& node) {
    for (const std::string& symbol : symbols_set_by(node)) agenda_.learn(symbol);
  }

  const Graph& graph_;
  std::vector<Node*> nodes_;
  Agenda agenda_;
  std::unordered_map<const Node*, int> levels_;
  std::map<int, std::vector<const Node*>> members_;  ///< Of each level.
  int last_level_ = 0;
  std::unordered_set<Value> exported_;
  std::map<int, Values> writes_;  ///< For each stage.
  std::vector<Piece> pieces_;
};

}  // namespace

bool has_control(const Graph& graph) { return std::ranges::any_of(graph.nodes(), is_control); }

std::vector<Piece> cut(const Graph& graph, const Values& outputs, const IsKnown& is_known) {
  return Cutter(graph, outputs, is_known).run();
}

}  // namespace kiln
