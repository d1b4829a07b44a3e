#include "cpu/in_place.h"

#include <algorithm>

#include "cpu/epilogue.h"

namespace kiln::cpu {

void write_in_place(Schedule& schedule, int index, Value residual) {
  Step& step = schedule.steps[index];
  const Region& region = step.region;
  const int written = step.writes.front();
  Slot& result = schedule.slots[written];
  if (step.writes.size() != 1 || result.kind != Slot::Kind::Temporary) return;
  for (const Value input : region.body().inputs()) {
    const int read = step.reads[region.input_index(input)];
    Slot& slot = schedule.slots[read];
    const bool fits = slot.kind == Slot::Kind::Temporary && slot.last_step == index &&
                      std::ranges::count(step.reads, read) == 1 && slot.value.dtype() == result.value.dtype() &&
                      slot.value.count() == result.value.count();
    if (!fits || input.users().empty() ||
        (region.anchor() != nullptr ? input != residual : !feeds_pointwise(region, input)))
      continue;
    for (int later = index; later <= result.last_step; ++later)
      std::ranges::replace(schedule.steps[later].reads, written, read);
    step.writes = {read};
    slot.last_step = result.last_step;
    result.kind = Slot::Kind::Constant;  // It takes no room.
    return;
  }
}

}  // namespace kiln::cpu
