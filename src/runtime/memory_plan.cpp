// Places a schedule's temporaries in one arena.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/limits.h"
#include "runtime/schedule.h"

namespace kiln {
namespace {

void check_end(int64_t end) {
  if (end > kMostElements) fail("these shapes need more than {} bytes of working memory", kMostElements);
}

/// Each in the lowest gap among the slots that are alive with it. It packs tightest, but compares all pairs.
Integers place_largest_first(const std::vector<Slot>& slots, const Integers& bytes, std::vector<int> order) {
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return bytes[a] > bytes[b]; });
  Integers offsets(slots.size());
  std::vector<int> placed;  // By offset.
  for (const int slot : order) {
    int64_t offset = 0;
    for (const int other : placed) {
      if (slots[other].last_step < slots[slot].first_step || slots[slot].last_step < slots[other].first_step) continue;
      if (offset + bytes[slot] <= offsets[other]) break;
      offset = std::max(offset, offsets[other] + bytes[other]);
    }
    offsets[slot] = offset;
    check_end(offset + bytes[slot]);
    placed.insert(std::ranges::partition_point(placed, [&](int other) { return offsets[other] < offset; }), slot);
  }
  return offsets;
}

/// As an allocator would: each in the lowest gap when it is written.
Integers place_in_turn(const std::vector<Slot>& slots, const Integers& bytes, std::vector<int> order) {
  std::ranges::stable_sort(order, {}, [&](int slot) { return slots[slot].first_step; });
  std::vector<int> by_last_step = order;
  std::ranges::stable_sort(by_last_step, {}, [&](int slot) { return slots[slot].last_step; });
  Integers offsets(slots.size());
  std::map<int64_t, int64_t> gaps{{std::numeric_limits<int64_t>::max(), 0}};  // The start of each, by its end.
  const auto release = [&](int slot) {
    const auto before = gaps.extract(offsets[slot]);
    const int64_t start = before ? before.mapped() : offsets[slot], end = offsets[slot] + bytes[slot];
    const auto after = gaps.upper_bound(end);
    (after->second == end ? after->second : gaps[end]) = start;
  };
  auto oldest = by_last_step.begin();
  for (const int slot : order) {
    while (slots[*oldest].last_step < slots[slot].first_step) release(*oldest++);
    const auto gap =
        std::ranges::find_if(gaps, [&](const auto& each) { return each.first - each.second >= bytes[slot]; });
    offsets[slot] = gap->second;
    gap->second += bytes[slot];
    check_end(gap->second);
    if (gap->second == gap->first) gaps.erase(gap);
  }
  return offsets;
}

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule, const Bindings& sizes) {
  constexpr int64_t kAlignment = 256;
  constexpr size_t kMostCompared = 4096;
  const std::vector<Slot>& slots = schedule.slots;
  Integers bytes(slots.size());
  std::vector<int> order;
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    if (slots[slot].kind == Slot::Kind::Temporary) bytes[slot] = round_up(slots[slot].byte_count(sizes), kAlignment);
    if (bytes[slot] > 0) order.push_back(slot);
  }
  MemoryPlan plan{
      order.size() <= kMostCompared ? place_largest_first(slots, bytes, order) : place_in_turn(slots, bytes, order), 0};
  for (const int slot : order) plan.bytes = std::max(plan.bytes, plan.offsets[slot] + bytes[slot]);
  return plan;
}

}  // namespace kiln
