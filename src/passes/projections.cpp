// x.A + a, x.B + b  =  slices of x.[A B] + [a b]
#include <algorithm>

#include "base/format.h"
#include "passes/axes.h"
#include "passes/canonical.h"

namespace kiln {
namespace {

struct Projection {
  Value weights;
  Value bias;  ///< A vector, or null.
  Value result;
};

std::optional<Projection> as_projection(const Node& node) {
  if (!is_projection(node) || node.input(0).is_constant() || !node.input(1).is_constant()) return std::nullopt;
  Projection projection{node.input(1), {}, node.output()};
  const Node* user = only_user(node.output());
  if (user != nullptr && user->op() == Op::Add && user->input(1).is_constant()) {
    const Value bias = user->input(1);
    if (bias.rank() > 0 && bias.count() == bias.size(-1) && bias.size(-1) == node.output().size(-1)) {
      projection = {node.input(1), bias, user->output()};
    }
  }
  // Pointwise ops are free in the epilogue of a product of their own, and a slice that is an output must be copied.
  const auto takes_view = [](const Node* reader) { return !is_pointwise(*reader); };
  if (projection.result.is_output() || !std::ranges::all_of(projection.result.users(), takes_view)) return std::nullopt;
  return projection;
}

void merge(Value x, const std::vector<Projection>& siblings) {
  Graph& graph = x.graph();
  Values weights, biases;
  for (const Projection& sibling : siblings) {
    const Shape columns{sibling.weights.size(1)};
    weights.push_back(sibling.weights);
    biases.push_back(sibling.bias ? reshape(sibling.bias, columns) : expand(scalar(graph, 0, x.dtype()), columns));
  }
  Value merged = matmul(x, concat(weights, 1));
  if (std::ranges::any_of(siblings, [](const Projection& sibling) { return static_cast<bool>(sibling.bias); })) {
    merged = merged + concat(biases, 0);
  }
  Size start = 0;
  for (const Projection& sibling : siblings) {
    graph.set_origin(sibling.result.producer().origin());
    substitute(sibling.result, slice_axis(merged, -1, start, sibling.weights.size(1)));
    start = start + sibling.weights.size(1);
  }
}

}  // namespace

void merge_projections(Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (node->is_erased() || !as_projection(*node)) continue;
    std::vector<Node*> users = node->input(0).users();
    std::ranges::sort(users, {}, &Node::id);
    std::vector<Projection> siblings;
    std::vector<std::string> names;
    for (const Node* user : users) {
      const std::optional<Projection> sibling = as_projection(*user);
      if (!sibling) continue;
      siblings.push_back(*sibling);
      names.push_back(user->origin().name);
    }
    names.erase(std::unique(names.begin(), names.end()), names.end());
    graph.set_origin({join(names, kBetweenMergedNames), node->origin().op});
    if (siblings.size() > 1) merge(node->input(0), siblings);
  }
  graph.erase_dead();
  dump_after("projections", graph);
}

}  // namespace kiln
