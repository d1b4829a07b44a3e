#include "ir/graph.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/limits.h"
#include "ir/control.h"
#include "ir/infer.h"

namespace kiln {
namespace {

using Relation = Requirement::Relation;

/// Equal for nodes that compute the same thing. Empty for nodes that are never merged.
std::string key_of(Op op, const Values& inputs, const Attributes& attributes) {
  if (op == Op::Input || op == Op::Fused || (class_of(op) == OpClass::Control && op != Op::ReadSize)) return {};
  if (op == Op::Weight) return "weight " + attributes.text("name");
  std::string key = to_string(op);
  for (const Value input : inputs) key += format(" {}.{}", input.producer().id(), input.index());
  const auto describe = []<typename T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return format("{}{}", value.dtype(), bracketed(value.shape()))
          .append(value.template data<char>(), value.byte_count());
    } else if constexpr (std::is_same_v<T, Integers> || std::is_same_v<T, Shape>) {
      return bracketed(value);
    } else {
      return format("{}", value);
    }
  };
  for (const auto& [name, value] : attributes.entries()) key += format(" {}={}", name, std::visit(describe, value));
  return key;
}

bool has_static_attributes(const Attributes& attributes) {
  return std::all_of(attributes.entries().begin(), attributes.entries().end(), [](const Attributes::Entry& entry) {
    const Shape* sizes = std::get_if<Shape>(&entry.second);
    return sizes == nullptr || is_static(*sizes);
  });
}

bool is_computable_at_build(const Node& node) {
  const Values outputs = node.outputs();
  return node.op() != Op::Input && node.op() != Op::Fused && class_of(node.op()) != OpClass::Control &&
         has_static_attributes(node.attributes()) &&
         std::all_of(node.inputs().begin(), node.inputs().end(), std::mem_fn(&Value::is_constant)) &&
         std::all_of(outputs.begin(), outputs.end(), [](Value output) { return is_static(output.shape()); });
}

bool may_hold(Range left, Relation relation, Range right) {
  if (relation == Relation::AtMost) return left.low <= right.high;
  return (left.low <= right.high && right.low <= left.high) || (relation == Relation::EqualOrOne && left.contains(1));
}

std::string complaint(const Requirement& requirement, const Bindings& bindings) {
  const auto value = [&](const Size& size) {
    const Range range = size.range(bindings);
    return range.low == range.high ? std::to_string(range.low) : to_string(size);
  };
  std::string text = requirement.message;
  for (const Size& size : {requirement.left, requirement.right}) {
    if (const size_t hole = text.find("{}"); hole != std::string::npos) text.replace(hole, 2, value(size));
  }
  return text;
}

void check_limits(const Type& type) {
  if (std::ssize(type.shape) > kHighestRank) {
    fail("a tensor has {} axes, and the limit is {}", type.shape.size(), kHighestRank);
  }
  double least = 1;
  for (const Size& size : type.shape) least *= static_cast<double>(std::max<int64_t>(size.range().low, 1));
  if (least > kMostElements) fail("{} is too large: a tensor may have {} elements", type, kMostElements);
}

std::string requirement_key(const Size& left, Relation relation, const Size& right) {
  return format("{};{};{}", left, static_cast<int>(relation), right);
}

}  // namespace

std::string to_string(const Type& type) { return to_string(type.dtype) + bracketed(type.shape); }

std::string to_string(const Origin& origin) { return format("node \"{}\" ({})", origin.name, origin.op); }

bool Value::is_output() const {
  const auto& outputs = graph().outputs();
  return std::any_of(outputs.begin(), outputs.end(),
                     [&](const Graph::Output& output) { return output.value == *this; });
}

bool Value::has_one_user() const {
  return !users().empty() && std::count(users().begin(), users().end(), users().front()) == std::ssize(users()) &&
         !is_output();
}

Values Node::outputs() const {
  Values values;
  for (int index = 0; index < output_count(); ++index) values.push_back(output(index));
  return values;
}

bool Requirement::holds(const Bindings& bindings) const {
  return may_hold(left.range(bindings), relation, right.range(bindings));
}

void Requirement::check(const Bindings& bindings) const {
  if (!holds(bindings)) fail("{}: {}", origin, complaint(*this, bindings));
}

Node& Graph::add(Op op, Values inputs, Attributes attributes, std::shared_ptr<const Graph> body, Subgraphs subgraphs) {
  stop_if_cancelled();  // Every importer and pass comes by here.
  Allowance::spend();
  std::string key = key_of(op, inputs, attributes);
  if (const auto equal = by_key_.find(key); equal != by_key_.end()) return *equal->second;
  std::vector<Type> types = class_of(op) == OpClass::Control ? control_types(op, inputs, attributes, subgraphs)
                                                             : infer_types(*this, op, inputs, attributes, body.get());
  for (const Type& type : types) check_limits(type);

  auto owned = std::make_unique<Node>();
  Node& node = *owned;
  node.graph_ = this;
  node.op_ = op;
  node.id_ = next_id();
  for (Type& type : types) {
    for (const Size& size : type.shape) require(0, Relation::AtMost, size, "a size must be at least {}, but is {}");
    node.results_.push_back({std::move(type), {}});
  }
  for (const Value input : inputs) input.producer().results_[input.index()].users.push_back(&node);
  node.inputs_ = std::move(inputs);
  node.attributes_ = std::move(attributes);
  node.body_ = std::move(body);
  node.subgraphs_ = std::move(subgraphs);
  node.constant_ = is_computable_at_build(node);
  node.origin_ = origin_;
  node.key_ = std::move(key);
  if (!node.key_.empty()) by_key_.emplace(node.key_, &node);
  for (const std::string& symbol : symbols_set_by(node)) counters_[symbol] = &node;
  if (node.body_ != nullptr) {
    for (const auto& [symbol, inner] : node.body_->counters_) counters_[symbol] = &node;
  }
  nodes_.push_back(std::move(owned));
  return node;
}

Value Graph::add_input(std::string name, Type type) {
  const Node& node =
      add(Op::Input, {}, {{"name", std::move(name)}, {"dtype", type.dtype}, {"shape", std::move(type.shape)}});
  return inputs_.emplace_back(node.output());
}

Node& Graph::add_copy(const Node& node, Values inputs) {
  Origin outer = std::exchange(origin_, node.origin());
  Node& copy = add(node.op(), std::move(inputs), node.attributes(), node.body(), node.subgraphs());
  origin_ = std::move(outer);
  return copy;
}

Value Graph::add_capture(Value outer) {
  const auto known = std::ranges::find(captures_, outer);
  if (known != captures_.end()) return *(inputs_.end() - (captures_.end() - known));
  captures_.push_back(outer);
  return add_input({}, outer.type());
}

Values Graph::output_values() const {
  Values values;
  for (const Output& output : outputs_) values.push_back(output.value);
  return values;
}

std::vector<Node*> Graph::nodes() const {
  Values roots = inputs_;
  for (const Output& output : outputs_) roots.push_back(output.value);
  return dependencies_of(roots);
}

Values Graph::counters(const Node& node) const {
  if (counters_.empty()) return {};
  std::set<std::string> symbols;
  for (const auto& [name, attribute] : node.attributes().entries()) {
    if (const Shape* sizes = std::get_if<Shape>(&attribute)) {
      for (const Size& size : *sizes) size.collect_symbols(symbols);
    }
  }
  Values found;
  for (const auto& [symbol, counter] : counters_) {
    if (symbols.contains(symbol) && counter != &node) found.push_back(counter->output());
  }
  return found;
}

std::unique_ptr<Graph> Graph::clone() const {
  auto copy = std::make_unique<Graph>(scope_);
  copy->requirements_ = requirements_;
  copy->required_ = required_;
  std::unordered_map<const Node*, const Node*> copies;
  const auto mapped = [&](Value value) { return copies.at(&value.producer())->output(value.index()); };
  for (const Node* node : nodes()) {
    Values inputs;
    for (const Value input : node->inputs()) inputs.push_back(mapped(input));
    copies[node] = &copy->add_copy(*node, std::move(inputs));
  }
  for (const Value input : inputs_) copy->inputs_.push_back(mapped(input));
  for (const Output& output : outputs_) copy->add_output(output.name, mapped(output.value));
  return copy;
}

void Graph::replace(Value old, Value replacement) {
  std::vector<std::pair<Value, Value>> pending{{old, replacement}};
  std::vector<Node*> replaced;
  std::vector<Node*> stale;  // Nodes that may have become constant, or ceased to be.
  for (size_t next = 0; next < pending.size(); ++next) {
    auto [from, to] = pending[next];
    for (size_t earlier = 0; earlier < next; ++earlier) {
      if (pending[earlier].first == to) to = pending[earlier].second;
    }
    if (from == to) continue;
    pending[next].second = to;
    replaced.push_back(&from.producer());
    for (Output& output : outputs_) {
      if (output.value == from) output.value = to;
    }
    std::vector<Node*>& users = from.producer().results_[from.index()].users;
    for (Node* user : std::exchange(users, {})) {
      if (user == &to.producer()) {
        users.push_back(user);
        continue;
      }
      *std::find(user->inputs_.begin(), user->inputs_.end(), from) = to;
      to.producer().results_[to.index()].users.push_back(user);
      if (to.is_constant() != from.is_constant()) stale.push_back(user);
      if (user->key_.empty()) continue;
      unregister(*user);
      user->key_ = key_of(user->op_, user->inputs_, user->attributes_);
      const auto [equal, is_new] = by_key_.emplace(user->key_, user);
      if (is_new || std::count(user->inputs_.begin(), user->inputs_.end(), from) > 0) continue;
      user->key_.clear();
      for (const Value output : user->outputs()) pending.emplace_back(output, equal->second->output(output.index()));
    }
  }
  for (Node* node : replaced) erase_if_dead(*node);
  while (!stale.empty()) {
    Node& node = *stale.back();
    stale.pop_back();
    if (node.constant_ == is_computable_at_build(node)) continue;
    node.constant_ = !node.constant_;
    for (const Node::Result& result : node.results_)
      stale.insert(stale.end(), result.users.begin(), result.users.end());
  }
}

void Graph::erase_dead(int first_id) {
  for (int id = next_id() - 1; id >= first_id; --id) erase_if_dead(*nodes_[id]);
}

void Graph::erase_if_dead(Node& node) {
  const auto is_live = [](Value value) { return !value.users().empty() || value.is_output(); };
  for (std::vector<Node*> suspects{&node}; !suspects.empty();) {
    Node& suspect = *suspects.back();
    suspects.pop_back();
    const Values outputs = suspect.outputs();
    if (suspect.erased_ || suspect.op_ == Op::Input || std::any_of(outputs.begin(), outputs.end(), is_live)) continue;
    if (std::ranges::any_of(counters_, [&](const auto& counter) { return counter.second == &suspect; })) continue;
    suspect.erased_ = true;
    unregister(suspect);
    for (const Value input : suspect.inputs_) {
      std::erase(input.producer().results_[input.index()].users, &suspect);
      suspects.push_back(&input.producer());
    }
  }
}

void Graph::unregister(Node& node) {
  if (const auto entry = by_key_.find(node.key_); entry != by_key_.end() && entry->second == &node)
    by_key_.erase(entry);
}

void Graph::require(const Size& left, Relation relation, const Size& right, std::string message) {
  if (left == right || (relation == Relation::EqualOrOne && left == 1)) return;
  if (relation == Relation::AtMost && min(left, right) == left) return;
  Requirement requirement{left, relation, right, origin_, std::move(message)};
  if (!may_hold(left.range(), relation, right.range())) fail("{}", complaint(requirement, {}));
  if (required_.insert(requirement_key(left, relation, right)).second) requirements_.push_back(std::move(requirement));
}

void Graph::require(const Requirement& requirement) {
  if (required_.insert(requirement_key(requirement.left, requirement.relation, requirement.right)).second) {
    requirements_.push_back(requirement);
  }
}

Range Graph::range_of(const Size& size) const {
  Range range = size.range();
  if (range.low < 0 && required_.contains(requirement_key(0, Relation::AtMost, size))) range.low = 0;
  return range;
}

std::vector<Node*> dependencies_of(std::span<const Value> roots) {
  std::vector<Node*> order;
  std::unordered_set<const Node*> seen;
  std::vector<std::pair<Node*, size_t>> path;  // Each node with the number of its inputs visited.
  const auto visit = [&](Value value) {
    if (seen.insert(&value.producer()).second) path.emplace_back(&value.producer(), 0);
  };
  for (const Value root : roots) {
    for (visit(root); !path.empty();) {
      auto& [node, visited] = path.back();
      if (visited < node->inputs().size()) {
        visit(node->input(visited++));
      } else if (const Values counters = node->graph().counters(*node);
                 visited < node->inputs().size() + counters.size()) {
        visit(counters[visited++ - node->inputs().size()]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace kiln
