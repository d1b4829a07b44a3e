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
  if (blockers_.empty()) check_counts(graph);
  std::vector<std::string> lines;
  for (const auto& [reason, places] : blockers_) lines.push_back(format("{}: {}", join(places), reason));
  if (lines.size() == 1) fail("{}", lines.front());
  if (lines.size() > 1) fail("there are {} problems:\n  {}", lines.size(), join(lines, "\n  "));
  graph.set_origin({});
  graph.erase_dead();
}

/// A NonZero's count folds into sizes like any other, but is computed only along with its positions.
void Blockers::check_counts(const Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::set<std::string> computed;
  for (const Node* node : nodes) {
    if (node->op() != Op::Input && node->op() != Op::NonZero) continue;
    for (const Size& size : node->output().shape()) size.collect_symbols(computed);
  }
  for (const Node* node : nodes) {
    std::set<std::string> used;
    for (const auto& [name, attribute] : node->attributes().entries()) {
      if (!std::holds_alternative<Shape>(attribute)) continue;
      for (const Size& size : std::get<Shape>(attribute)) size.collect_symbols(used);
    }
    if (std::ranges::includes(computed, used)) continue;
    attempt(to_string(node->origin()),
            [] { fail("using the size of a NonZero or Compress without its elements is not supported yet"); });
  }
}

}  // namespace kiln
