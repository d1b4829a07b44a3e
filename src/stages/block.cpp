#include "stages/block.h"

#include <algorithm>

#include "ir/control.h"
#include "stages/cut.h"

namespace kiln {
namespace {

void add_stage(Block::Step& step, FlatProgram stage) {
  step.stage = std::move(stage);
  step.counts = counts_of(*step.stage.lowered);
  Bindings symbols;
  collect_symbols(*step.stage.lowered, symbols);
  for (const Node* node : step.stage.lowered->nodes()) {
    if (node->op() == Op::Fused) collect_symbols(*node->body(), symbols);
  }
  for (const auto& [symbol, limit] : step.counts) symbols.erase(symbol);
  for (const auto& [symbol, range] : symbols) step.stage_symbols.push_back(symbol);
}

std::vector<std::string> symbols_of(const std::vector<Requirement>& requirements) {
  std::set<std::string> symbols;
  for (const Requirement& requirement : requirements) {
    requirement.left.collect_symbols(symbols);
    requirement.right.collect_symbols(symbols);
  }
  return {symbols.begin(), symbols.end()};
}

}  // namespace

Block::Block(const Graph& graph, bool is_loop_body, const IsKnown& is_known_outside, const CompileStage& compile,
             int& step_count) {
  Values results = graph.output_values();
  if (is_loop_body) results.erase(results.begin());
  std::unordered_map<Value, int> slots;
  std::set<std::string> known;
  const IsKnown is_known = [&](const std::string& symbol) {
    return known.contains(symbol) || is_known_outside(symbol);
  };
  for (const Value input : graph.inputs()) {
    slots[input] = slot_count++;
    for (const Size& size : input.shape()) size.collect_symbols(known);
  }
  for (Piece& piece : cut(graph, results, is_known)) {
    Step& step = steps.emplace_back(Step{step_count++, piece.checks, symbols_of(piece.checks), piece.control});
    for (const Value read : piece.reads) step.reads.push_back(slots.at(read));
    for (const Value write : piece.writes) step.writes.push_back(slots[write] = slot_count++);
    if (piece.stage) add_stage(step, compile(std::move(piece.stage)));
    for (const auto& [symbol, limit] : step.counts) known.insert(symbol);
    if (step.control == nullptr) continue;
    if (step.control->op() == Op::Custom) step.custom.emplace(*step.control);
    for (const auto& subgraph : step.control->subgraphs())
      step.blocks.emplace_back(*subgraph, step.control->op() == Op::Loop, is_known, compile, step_count);
    for (const std::string& symbol : symbols_set_by(*step.control)) known.insert(symbol);
  }
  for (const Value result : results) outputs.push_back(slots.at(result));

  std::vector<int> first_output(slot_count, -1);
  for (int index = static_cast<int>(outputs.size()) - 1; index >= 0; --index) first_output[outputs[index]] = index;
  std::vector<bool> is_read_later(slot_count);
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    for (const int slot : step->writes) step->destinations.push_back(is_read_later[slot] ? -1 : first_output[slot]);
    for (const std::vector<int>& used : {step->reads, step->writes}) {
      for (const int slot : used) {
        if (!is_read_later[slot] && first_output[slot] < 0) step->last_uses.push_back(slot);
        is_read_later[slot] = true;
      }
    }
  }
}

void Block::for_each_step(const std::function<void(const Step&)>& visit) const {
  for (const Step& step : steps) {
    visit(step);
    for (const Block& block : step.blocks) block.for_each_step(visit);
  }
}

}  // namespace kiln
