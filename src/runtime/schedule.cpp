#include "runtime/schedule.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace kiln {

Integers largest_shape(const Shape& shape, const Bindings& sizes) {
  Integers largest;
  for (const Size& size : shape) largest.push_back(std::max<int64_t>(size.range(sizes).high, 0));
  return largest;
}

int64_t Slot::byte_count(const Bindings& sizes) const {
  return element_count(largest_shape(value.shape(), sizes)) * byte_size(value.dtype());
}

Schedule::Schedule(const Graph& lowered) {
  std::unordered_map<Value, int> slot_of;
  const auto add_slot = [&](Slot::Kind kind, Value value) {
    const int slot = static_cast<int>(slots.size());
    const int step = static_cast<int>(steps.size());
    slots.push_back({kind, slot, value, step, step});
    return slot_of[value] = slot;
  };
  for (const Value input : lowered.inputs()) add_slot(Slot::Kind::Input, input);

  for (const Node* node : lowered.nodes()) {
    if (node->op() != Op::Fused) continue;
    Step step{Region(*node), {}, {}};
    for (const Value input : node->inputs()) {
      const Value stored = without_reshapes(input);
      if (!slot_of.contains(stored)) {
        if (!stored.is_constant()) fail("{}: {} was left out of every step", stored.producer().origin(), stored.op());
        add_slot(Slot::Kind::Constant, stored);
      }
      slots[step.reads.emplace_back(slot_of.at(stored))].last_step = static_cast<int>(steps.size());
    }
    for (const Value output : node->outputs()) step.writes.push_back(add_slot(Slot::Kind::Temporary, output));
    steps.push_back(std::move(step));
  }

  for (const auto& [name, value] : lowered.outputs()) {
    const auto found = slot_of.find(without_reshapes(value));
    if (found == slot_of.end() || slots[found->second].kind != Slot::Kind::Temporary) {
      fail("the output \"{}\" is not a result of its own of any step", name);
    }
    slots[found->second].kind = Slot::Kind::Output;
    slots[found->second].position = static_cast<int>(outputs.size());
    outputs.push_back(found->second);
  }
}

MemoryPlan plan_memory(const Schedule& schedule, const Bindings& sizes) {
  constexpr int64_t kAlignment = 256;
  const std::vector<Slot>& slots = schedule.slots;
  Integers bytes(slots.size());
  std::vector<int> order;
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    if (slots[slot].kind != Slot::Kind::Temporary) continue;
    bytes[slot] = round_up(slots[slot].byte_count(sizes), kAlignment);
    order.push_back(slot);
  }
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return bytes[a] > bytes[b]; });

  // Largest first, each in the lowest gap among the slots that are alive with it.
  MemoryPlan plan{Integers(slots.size()), 0};
  std::vector<int> placed;  // By offset.
  for (const int slot : order) {
    int64_t offset = 0;
    for (const int other : placed) {
      if (slots[other].last_step < slots[slot].first_step || slots[slot].last_step < slots[other].first_step) continue;
      if (offset + bytes[slot] <= plan.offsets[other]) break;
      offset = std::max(offset, plan.offsets[other] + bytes[other]);
    }
    plan.offsets[slot] = offset;
    plan.bytes = std::max(plan.bytes, offset + bytes[slot]);
    if (plan.bytes > kMostElements) fail("these shapes need more than {} bytes of working memory", kMostElements);
    placed.insert(
        std::partition_point(placed.begin(), placed.end(), [&](int other) { return plan.offsets[other] < offset; }),
        slot);
  }
  return plan;
}

}  // namespace kiln
