// Two phases. First each node gets a stage, which rises along every edge that no segment could contain. A path that
// leaves a stage never returns to it, so neighbours within one stage are joined with no search. Then groups of
// different stages are joined wherever a search finds no other path between them. The searches share a linear budget.
#include "import/segmenter.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace kiln {
namespace {

using Indices = std::vector<size_t>;
/// For each node, those that its edges lead to.
using Edges = std::vector<Indices>;

constexpr int64_t kSearchStepsPerEdge = 64;
constexpr int64_t kLeastSearchSteps = 1'000'000;

Edges reversed(const Edges& edges) {
  Edges result(edges.size());
  for (size_t node = 0; node < edges.size(); ++node) {
    for (const size_t other : edges[node]) {
      if (other >= edges.size()) fail("node {} reads node {}, but there are only {}", node, other, edges.size());
      result[other].push_back(node);
    }
  }
  return result;
}

Indices topological_order(const Edges& inputs, const Edges& users) {
  Indices order, missing;
  for (size_t node = 0; node < inputs.size(); ++node) {
    missing.push_back(inputs[node].size());
    if (inputs[node].empty()) order.push_back(node);
  }
  for (size_t next = 0; next < order.size(); ++next) {
    for (const size_t user : users[order[next]]) {
      if (--missing[user] == 0) order.push_back(user);
    }
  }
  if (order.size() < inputs.size()) fail("the graph has a cycle");
  return order;
}

/// Disjoint sets of nodes, each known by one of them.
class Groups {
 public:
  explicit Groups(size_t count) : parents_(count) { std::ranges::iota(parents_, 0); }

  size_t find(size_t node) {
    while (parents_[node] != node) node = parents_[node] = parents_[parents_[node]];
    return node;
  }
  void join(size_t kept, size_t absorbed) { parents_[find(absorbed)] = find(kept); }

 private:
  Indices parents_;
};

/// The graph whose nodes are the groups, with a topological order that is kept up as they join (Pearce and Kelly).
class Contraction {
 public:
  Contraction(Groups& groups, const Edges& inputs) : groups_(groups), inputs_(inputs.size()), ranks_(inputs.size()) {
    for (size_t node = 0; node < inputs.size(); ++node) {
      for (const size_t input : inputs[node]) inputs_[groups.find(node)].push_back(input);
      budget_ += kSearchStepsPerEdge * std::ssize(inputs[node]);
    }
    for (size_t group = 0; group < inputs.size(); ++group) tidy(inputs_[group], group);
    users_ = reversed(inputs_);
    size_t rank = 0;
    for (const size_t group : topological_order(inputs_, users_)) ranks_[group] = rank++;
  }

  size_t rank_of(size_t node) const { return ranks_[groups_.find(node)]; }

  /// Joins the groups at the ends of an edge, unless a longer path also leads from the one to the other.
  bool join(size_t producer, size_t reader) {
    const size_t from = groups_.find(producer), to = groups_.find(reader);
    if (from == to) return false;
    const std::optional<Indices> after = between(from, to, users_);
    const std::optional<Indices> before = after ? between(to, from, inputs_) : std::nullopt;
    if (!before) return false;

    Indices moved = *before, ranks{ranks_[to]};
    moved.push_back(from);
    moved.insert(moved.end(), after->begin(), after->end());
    for (const size_t group : moved) ranks.push_back(ranks_[group]);
    std::ranges::sort(ranks);
    ranks.erase(ranks.begin() + std::ssize(*before));  // Two groups now need one rank.
    for (size_t index = 0; index < moved.size(); ++index) ranks_[moved[index]] = ranks[index];

    groups_.join(from, to);
    for (Edges* edges : {&inputs_, &users_}) {
      Indices& kept = (*edges)[from];
      kept.insert(kept.end(), (*edges)[to].begin(), (*edges)[to].end());
      budget_ -= std::ssize(kept);
      tidy(kept, from);
    }
    return true;
  }

 private:
  void tidy(Indices& neighbours, size_t group) const {
    for (size_t& neighbour : neighbours) neighbour = groups_.find(neighbour);
    std::erase(neighbours, group);
    std::ranges::sort(neighbours);
    neighbours.erase(std::unique(neighbours.begin(), neighbours.end()), neighbours.end());
  }

  /// The groups that `start` leads to and that rank between it and `goal`, by rank. Nothing if one of them leads to
  /// `goal`, or if the budget is spent.
  std::optional<Indices> between(size_t start, size_t goal, const Edges& edges) {
    const auto [low, high] = std::minmax(ranks_[start], ranks_[goal]);
    std::set<size_t> seen;
    Indices found{start};
    for (size_t next = 0; next < found.size(); ++next) {
      for (const size_t node : edges[found[next]]) {
        const size_t group = groups_.find(node);
        if (--budget_ < 0 || (group == goal && next > 0)) return std::nullopt;
        if (low < ranks_[group] && ranks_[group] < high && seen.insert(group).second) found.push_back(group);
      }
    }
    found.erase(found.begin());
    std::ranges::sort(found, {}, [&](size_t group) { return ranks_[group]; });
    return found;
  }

  Groups& groups_;
  Edges inputs_;
  Edges users_;
  Indices ranks_;
  int64_t budget_ = kLeastSearchSteps;
};

class Segmenter {
 public:
  Segmenter(const std::vector<SegmenterNode>& nodes, const SegmenterOptions& options)
      : nodes_(nodes), options_(options), groups_(nodes.size()) {
    for (const SegmenterNode& node : nodes) {
      inputs_.push_back(node.inputs);
      result_.reasons.push_back(refusal_of(node));
    }
    users_ = reversed(inputs_);
    result_.order = topological_order(inputs_, users_);
  }

  Segmentation run() && {
    join_within_stages();
    join_across_stages();
    keep_large_groups();
    return std::move(result_);
  }

 private:
  std::string refusal_of(const SegmenterNode& node) const {
    if (options_.denied_ops.contains(node.op)) return "its op is on the deny list";
    return node.is_stateful && node.refusal.empty() ? "it has state, and an engine keeps none" : node.refusal;
  }

  bool is_accepted(size_t node) const { return result_.reasons[node].empty(); }
  bool may_share(size_t a, size_t b) const {
    return is_accepted(a) && is_accepted(b) && nodes_[a].place == nodes_[b].place;
  }

  void join_within_stages() {
    Indices stages(nodes_.size());
    for (const size_t node : result_.order) {
      for (const size_t input : inputs_[node]) {
        const bool is_border = (is_accepted(input) || is_accepted(node)) && !may_share(input, node);
        stages[node] = std::max(stages[node], stages[input] + (is_border ? 1 : 0));
      }
    }
    // A node joins its readers, and they join each other even if it stays out.
    for (size_t node = 0; node < nodes_.size(); ++node) {
      std::map<std::pair<size_t, std::string_view>, size_t> firsts;
      const auto meet = [&](size_t member) {
        if (!is_accepted(member)) return;
        groups_.join(firsts.try_emplace({stages[member], nodes_[member].place}, member).first->second, member);
      };
      meet(node);
      std::ranges::for_each(users_[node], meet);
    }
  }

  void join_across_stages() {
    Contraction contraction(groups_, inputs_);
    for (bool has_joined = true; std::exchange(has_joined, false);) {
      for (const size_t node : result_.order) {
        for (const size_t input : inputs_[node]) has_joined |= may_share(input, node) && contraction.join(input, node);
      }
    }
    std::ranges::stable_sort(result_.order, {}, [&](size_t node) { return contraction.rank_of(node); });
  }

  void keep_large_groups() {
    Indices sizes(nodes_.size()), places(nodes_.size()), by_size;
    for (size_t node = 0; node < nodes_.size(); ++node) {
      if (is_accepted(node) && !nodes_[node].is_free) ++sizes[groups_.find(node)];
      if (groups_.find(node) == node) by_size.push_back(node);
    }
    std::ranges::stable_sort(by_size, std::greater(), [&](size_t group) { return sizes[group]; });
    for (size_t place = 0; place < by_size.size(); ++place) places[by_size[place]] = place;

    const size_t minimum = std::max<size_t>(options_.minimum_size, 1);
    result_.segment_of.resize(nodes_.size());
    for (const size_t node : result_.order) {
      const size_t group = groups_.find(node);
      if (!is_accepted(node)) continue;
      if (sizes[group] < minimum) {
        result_.reasons[node] = format("its segment is of size {}, under the minimum of {}", sizes[group], minimum);
      } else if (options_.most_segments > 0 && places[group] >= options_.most_segments) {
        result_.reasons[node] = format("its segment is not among the {} largest", options_.most_segments);
      } else {
        auto& segments = result_.segments;
        if (segments.empty() || groups_.find(segments.back().front()) != group) segments.emplace_back();
        segments.back().push_back(node);
        result_.segment_of[node] = segments.size() - 1;
      }
    }
  }

  const std::vector<SegmenterNode>& nodes_;
  const SegmenterOptions& options_;
  Edges inputs_;
  Edges users_;
  Groups groups_;
  Segmentation result_;
};

}  // namespace

Segmentation segment(const std::vector<SegmenterNode>& nodes, const SegmenterOptions& options) {
  return Segmenter(nodes, options).run();
}

}  // namespace kiln
