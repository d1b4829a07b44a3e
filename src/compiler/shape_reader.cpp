#include "compiler/shape_reader.h"

#include <algorithm>

#include "compiler/staging.h"
#include "eval/interpreter.h"
#include "ir/control.h"
#include "ops/builder_folding.h"

namespace kiln {
namespace {

/// Whether the interpreter runs it in microseconds.
bool is_cheap(const Node* node) {
  constexpr int64_t kMostElements = 1 << 14;
  const int64_t most = node->op() == Op::Input ? kMostFoldedElements : kMostElements;
  const auto is_short = [&](Value x) { return x.count().range().high <= most; };
  return node->op() != Op::NonZero && std::ranges::all_of(node->outputs(), is_short);
}

/// Gives the copy of each node.
std::unordered_map<const Node*, Node*> copy_nodes(std::span<Node* const> nodes, Graph& to) {
  std::unordered_map<const Node*, Node*> copies;
  for (const Node* node : nodes) {
    Values inputs;
    for (const Value input : node->inputs()) inputs.push_back(copies.at(&input.producer())->output(input.index()));
    to.set_origin(node->origin());
    copies[node] = node->op() == Op::Input
                       ? &to.add_input(node->attributes().text("name"), node->output().type()).producer()
                       : &to.add_copy(*node, std::move(inputs));
  }
  return copies;
}

std::unique_ptr<Graph> without_control(const Graph& graph) {
  auto rest = std::make_unique<Graph>();
  for (const Requirement& each : graph.requirements()) {
    rest->set_origin(each.origin);
    rest->require(each.left, each.relation, each.right, each.message);
  }
  std::vector<Node*> nodes = graph.nodes();
  std::erase_if(nodes, is_control);
  const auto copies = copy_nodes(nodes, *rest);
  for (const auto& [name, value] : graph.outputs())
    rest->add_output(name, copies.at(&value.producer())->output(value.index()));
  rest->erase_dead();
  return rest;
}

}  // namespace

std::shared_ptr<const ShapeReader> ShapeReader::take_from(std::unique_ptr<Graph>& graph) {
  Values reads;
  for (const Node* node : graph->nodes()) {
    if (node->op() == Op::ReadSize) reads.push_back(node->output());
    if (node->op() != Op::ReadSize && is_control(node)) return nullptr;
  }
  const std::vector<Node*> nodes = dependencies_of(reads);
  if (reads.empty() || !std::ranges::all_of(nodes, is_cheap)) return nullptr;

  auto reader = std::make_shared<ShapeReader>();
  const auto copies = copy_nodes(nodes, reader->reads_);
  for (const Value read : reads) {
    const std::string& symbol = reader->symbols_.emplace_back(symbols_set_by(read.producer()).front());
    reader->reads_.add_output(symbol, copies.at(&read.producer())->output());
  }
  for (const Node* node : nodes) {
    if (node->op() == Op::Input)
      reader->inputs_.push_back(std::ranges::find(graph->inputs(), node->output()) - graph->inputs().begin());
  }
  graph = without_control(*graph);
  reader->rest_ = graph->clone();
  return reader;
}

void ShapeReader::read(std::span<const Tensor> values, Bindings& sizes) const { evaluate(reads_, values, sizes); }

Bindings ShapeReader::guess(const Bindings& sizes) const { return guess_optimum(*rest_, sizes); }

}  // namespace kiln
