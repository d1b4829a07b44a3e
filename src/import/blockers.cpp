#include "import/blockers.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace kiln {

bool Blockers::attempt(const std::string& place, const std::function<void()>& action) {
  Allowance::spend();
  try {
    action();
    return true;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    // The standard library's own words for an axis or an entry that is not there would mean nothing.
    const bool is_malformed = dynamic_cast<const std::logic_error*>(&error) != nullptr;
    const std::string reason = is_malformed ? "the ranks, lengths or values of its arguments do not fit" : error.what();
    const auto [position, is_new] = positions_.emplace(reason, blockers_.size());
    Blocker& same = is_new ? blockers_.emplace_back(Blocker{reason}) : blockers_[position->second];
    if (reported_.emplace(position->second, place).second) same.places.push_back(place);
    if (const auto* unhinted = dynamic_cast<const Unhinted*>(&error)) {
      same.lacks_hints = true;
      for (const auto& [input, need] : unhinted->needs) needs_[input] = std::max(needs_[input], need);
    }
    return false;
  }
}

void Blockers::declare_output(std::string_view name, DType dtype) { outputs_.emplace_back(name, Type{dtype, {}}); }

void Blockers::finish(Graph& graph) {
  const bool hints_suffice = std::ranges::all_of(blockers_, &Blocker::lacks_hints);
  std::vector<std::string> lines;
  for (const auto& [reason, places, lacks_hints] : blockers_) {
    if (lacks_hints == hints_suffice) lines.push_back(format("{}: {}", join(places), reason));
  }
  if (hints_suffice && !lines.empty()) {
    Undecided undecided(join(lines, "; "));
    undecided.needs = needs_;
    for (const Value input : graph.inputs())
      undecided.inputs.emplace_back(graph.input_name(undecided.inputs.size()), input.type());
    std::unordered_set<std::string_view> listed;
    std::ranges::copy_if(outputs_, std::back_inserter(undecided.outputs),
                         [&](const auto& output) { return listed.insert(output.first).second; });
    throw Undecided(std::move(undecided));
  }
  if (lines.size() == 1) fail("{}", lines.front());
  if (lines.size() > 1) fail("there are {} problems:\n  {}", lines.size(), join(lines, "\n  "));
  graph.set_origin({});
  graph.erase_dead();
}

}  // namespace kiln
