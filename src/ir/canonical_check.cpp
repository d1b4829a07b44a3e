#include "ir/canonical_check.h"

#include "base/error.h"
#include "ir/control.h"

namespace kiln {
namespace {

/// `bound` has the symbols that the inputs of the whole graph, and the nodes before and around this one, give values.
void check_nodes(const Graph& graph, bool is_body, std::set<std::string>& bound) {
  std::vector<std::string> own;
  for (const Node* node : graph.nodes()) {
    const bool is_lowered = node->op() == Op::Fused || (node->op() == Op::Attention && node->inputs().size() > 4);
    if (is_lowered || (is_body && (is_control(node) || node->op() == Op::NonZero))) {
      fail("{}: {} is out of place", node->origin(), node->op());
    }
    if (node->op() == Op::ReadSize && (node->output().is_output() || !node->output().users().empty())) {
      fail("{}: the result of read_size is not to be read", node->origin());
    }
    for (const std::string& symbol : symbols_set_by(*node)) {
      if (!bound.insert(symbol).second) fail("{}: the size {} is set twice", node->origin(), symbol);
      own.push_back(symbol);
    }
    Bindings used;
    collect_symbols(*node, used);
    for (const auto& [symbol, range] : used) {
      if (!bound.contains(symbol)) fail("{}: nothing sets the size {}", node->origin(), symbol);
    }
    if (node->body() != nullptr) check_nodes(*node->body(), true, bound);
    for (const auto& subgraph : node->subgraphs()) check_nodes(*subgraph, false, bound);
  }
  for (const std::string& symbol : own) bound.erase(symbol);
}

}  // namespace

void check_canonical(const Graph& graph) {
  std::set<std::string> given;
  for (const Value input : graph.inputs()) {
    for (const Size& size : input.shape()) size.collect_symbols(given);
  }
  check_nodes(graph, false, given);
}

}  // namespace kiln
