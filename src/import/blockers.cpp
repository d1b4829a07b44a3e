#include "import/blockers.h"

#include <algorithm>

#include "base/error.h"

namespace kiln {

bool Blockers::attempt(const std::string& place, const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const std::exception& error) {
    auto same = std::ranges::find(blockers_, std::string_view(error.what()), &Blocker::reason);
    if (same == blockers_.end()) same = blockers_.insert(same, {error.what()});
    if (std::ranges::count(same->places, place) == 0) same->places.push_back(place);
    return false;
  }
}

void Blockers::finish(Graph& graph) {
  std::vector<std::string> lines;
  for (const auto& [reason, places] : blockers_) lines.push_back(format("{}: {}", join(places), reason));
  if (lines.size() == 1) fail("{}", lines.front());
  if (lines.size() > 1) fail("there are {} problems:\n  {}", lines.size(), join(lines, "\n  "));
  graph.set_origin({});
  graph.erase_dead();
}

}  // namespace kiln
