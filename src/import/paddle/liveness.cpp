#include "import/paddle/liveness.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"

namespace kiln::paddle {
namespace {

bool has_condition_and_blocks(const Operation& operation) {
  return operation.blocks.size() == 2 && !operation.operands.empty() && operation.operands[0].variables.size() == 1;
}

Names those_in(const Variables& live, const Variables& candidates) {
  Names names;
  std::ranges::copy_if(candidates, std::back_inserter(names), [&](const auto& name) { return live.contains(name); });
  return names;
}

void plan_branches(Step& step, Variables& live) {
  const Variables after = std::exchange(live, {step.operation->operands[0].variables[0]});
  for (const Block& branch : step.operation->blocks) {
    Variables before = after;
    step.blocks.push_back(needed_steps(branch, before));
    live.merge(before);
  }
}

void plan_loop(Step& step, Variables& live) {
  const Operation& loop = *step.operation;
  live.insert(loop.operands[0].variables[0]);
  step.blocks.resize(2);
  for (size_t known = 0; known != live.size();) {
    known = live.size();
    Variables before = live;
    step.blocks[1] = needed_steps(loop.blocks[1], before);
    live.merge(before);
  }
  step.needed = those_in(live, assigned_by(loop));
  step.blocks[0] = needed_steps(loop.blocks[0], live);
}

}  // namespace

bool is_branch(const Operation& operation) { return operation.type == "if" && has_condition_and_blocks(operation); }
bool is_loop(const Operation& operation) { return operation.type == "while" && has_condition_and_blocks(operation); }

Variables read_by(const Operation& operation) {
  Variables read;
  for_each_within(operation, [&](const Operation& each) {
    for (const Slot& slot : each.operands) read.insert(slot.variables.begin(), slot.variables.end());
  });
  return read;
}

Variables assigned_by(const Operation& operation) {
  Variables assigned;
  for_each_within(operation, [&](const Operation& each) { assigned.insert(each.results.begin(), each.results.end()); });
  return assigned;
}

std::vector<Step> needed_steps(const Block& block, Variables& live) {
  std::vector<Step> steps;
  for (auto operation = block.rbegin(); operation != block.rend(); ++operation) {
    Allowance::spend();
    Step step{&*operation, those_in(live, assigned_by(*operation))};
    if (step.needed.empty()) continue;
    if (is_branch(*operation)) {
      plan_branches(step, live);
    } else if (is_loop(*operation)) {
      plan_loop(step, live);
    } else {
      for (const std::string& result : operation->results) live.erase(result);
      live.merge(read_by(*operation));
    }
    steps.push_back(std::move(step));
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace kiln::paddle
