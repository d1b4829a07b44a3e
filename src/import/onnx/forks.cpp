#include "import/onnx/forks.h"

#include <algorithm>

#include "base/error.h"
#include "import/onnx/order.h"
#include "import/onnx/passage.h"

namespace kiln::onnx {
namespace {

/// Each fork inside another doubles the work.
constexpr int kDeepestFork = 4;

struct BlockedSide {
  bool holds;
};

/// The results of the first `count` nodes that something after them reads.
Names live_after(const Stretch& stretch, size_t count) {
  Names reads = stretch.read_later;
  for (const NodeProto* node : stretch.nodes.subspan(count)) collect_reads(*node, reads);
  const std::unordered_set<std::string_view> read(reads.begin(), reads.end());
  Names live;
  for (const NodeProto* node : stretch.nodes.first(count)) {
    std::ranges::copy_if(node->outputs, std::back_inserter(live),
                         [&](std::string_view name) { return !name.empty() && read.contains(name); });
  }
  return live;
}

bool try_fork(const Stretch& stretch, size_t count, Value condition, Scope& scope, const Forking& forking) try {
  const Stretch part{stretch.nodes.first(count), live_after(stretch, count),
                     count < stretch.nodes.size() || stretch.can_grow};
  const Bound results = branch_on(condition, [&](Graph& graph, bool holds) {
    Scope side = scope.nested(graph);
    side.decisions.push_back({stretch.nodes.front(), known_sizes(condition), holds});
    ++side.forks;
    forking.try_nodes(part, side);
    Bound found = side.find(part.read_later);
    if (std::ranges::any_of(found, is_blocked)) throw BlockedSide{holds};
    return found;
  });
  for (size_t index = 0; index < results.size(); ++index) scope.names[part.read_later[index]] = results[index];
  return true;
} catch (const RanksDiffer&) {
  return false;
}

}  // namespace

size_t import_fork(const Stretch& stretch, Value condition, Scope& scope, const Forking& forking) {
  const NodeProto& node = *stretch.nodes.front();
  std::optional<bool> holds;
  try {
    for (size_t count = 1; count < stretch.nodes.size() && scope.forks < kDeepestFork;) {
      count = std::min(2 * count, stretch.nodes.size());
      scope.graph->set_origin(scope.origin_of(node));
      if (try_fork(stretch, count, condition, scope, forking)) return count;
    }
    if (stretch.can_grow) throw RanksDiffer{condition};
  } catch (const BlockedSide& side) {
    holds = !side.holds;
  }
  const std::optional<Shape> known = known_sizes(condition);
  if (!known) fail("its branches give different ranks, and the nodes after it do not bring them to one");
  if (!holds) holds = forking.guess(node);
  scope.graph->set_origin(scope.origin_of(node));
  scope.graph->require(known->front(), Requirement::Relation::Equal, *holds ? 1 : 0,
                       "these shapes make the condition {}, but it must be {}, since the other branch gives another "
                       "rank. Export the model without squeezing a dynamic axis");
  scope.decisions.push_back({&node, known, *holds});
  return 0;
}

}  // namespace kiln::onnx
