#include "runtime/schedule.h"

#include <algorithm>

#include "base/error.h"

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

}  // namespace kiln
