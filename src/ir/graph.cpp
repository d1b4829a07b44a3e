#include "ir/graph.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/limits.h"
#include "ir/control.h"
#include "ir/infer.h"
#include "ir/sameness.h"

namespace kiln {
namespace {

using Relation = Requirement::Relation;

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

/// Rewrites erase the oldest of a value's users or the newest, so it is looked for from both ends.
void forget_user(std::vector<Node*>& users, const Node* user) {
  for (auto low = users.begin(), high = users.end(); low < high; ++low) {
    if (*low != user && *--high != user) continue;
    users.erase(*low == user ? low : high);
    return;
  }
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

bool Value::has_one_user() const {
  const auto is_first = [&](const Node* user) { return user == users().front(); };
  return !users().empty() && !is_output() && std::ranges::all_of(users(), is_first);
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
  const std::optional<uint64_t> hash = node_hash(op, inputs, attributes);
  if (Node* same = hash ? find_same(*hash, op, inputs, attributes) : nullptr) return *same;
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
  for (const Value input : inputs) result_of(input).users.push_back(&node);
  node.inputs_ = std::move(inputs);
  node.attributes_ = std::move(attributes);
  node.body_ = std::move(body);
  node.subgraphs_ = std::move(subgraphs);
  node.constant_ = is_computable_at_build(node);
  node.origin_ = origin_;
  node.hash_ = hash;
  if (hash) by_hash_.emplace(*hash, &node);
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

void Graph::add_output(std::string name, Value value) {
  result_of(value).outputs.push_back(outputs_.size());
  outputs_.push_back({std::move(name), value});
}

void Graph::set_output(size_t index, Value value) {
  std::erase(result_of(std::exchange(outputs_.at(index).value, value)).outputs, index);
  result_of(value).outputs.push_back(index);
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
  for (const std::string& symbol : symbols) {
    const auto counter = counters_.find(symbol);
    if (counter != counters_.end() && counter->second != &node) found.push_back(counter->second->output());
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

Node* Graph::find_same(uint64_t hash, Op op, const Values& inputs, const Attributes& attributes) const {
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    if (is_same_node(*entry->second, op, inputs, attributes)) return entry->second;
  }
  return nullptr;
}

/// Changes one operand. Gives the node that the user should then be merged into, if there is one.
Node* Graph::redirect(Node& user, Value from, Value to) {
  const size_t position = std::ranges::find(user.inputs_, from) - user.inputs_.begin();
  user.inputs_[position] = to;
  result_of(to).users.push_back(&user);
  if (!user.hash_) return nullptr;
  unregister(user);
  *user.hash_ += input_term(position, to) - input_term(position, from);
  Node* same = find_same(*user.hash_, user.op_, user.inputs_, user.attributes_);
  if (same == nullptr) by_hash_.emplace(*user.hash_, &user);
  if (same == nullptr || std::ranges::contains(user.inputs_, from)) return nullptr;
  user.hash_.reset();
  return same;
}

void Graph::replace(Value old, Value replacement) {
  std::vector<std::pair<Value, Value>> pending{{old, replacement}};
  std::unordered_map<Value, Value> successors;
  std::vector<Node*> replaced;
  std::vector<Node*> stale;  // Nodes that may have become constant, or ceased to be.
  for (size_t next = 0; next < pending.size(); ++next) {
    auto [from, to] = pending[next];
    while (successors.contains(to)) to = successors.at(to);
    if (from == to) continue;
    successors.emplace(from, to);
    replaced.push_back(&from.producer());
    for (const size_t index : std::exchange(result_of(from).outputs, {})) set_output(index, to);
    std::vector<Node*>& users = result_of(from).users;
    for (Node* user : std::exchange(users, {})) {
      if (user == &to.producer()) {
        users.push_back(user);
        continue;
      }
      if (to.is_constant() != from.is_constant()) stale.push_back(user);
      if (const Node* same = redirect(*user, from, to)) {
        for (const Value output : user->outputs()) pending.emplace_back(output, same->output(output.index()));
      }
    }
  }
  for (Node* node : replaced) erase_if_dead(*node);
  while (!stale.empty()) {
    Node& node = *stale.back();
    stale.pop_back();
    if (node.constant_ == is_computable_at_build(node)) continue;
    node.constant_ = !node.constant_;
    for (const Node::Result& result : node.results_) stale.append_range(result.users);
  }
}

void Graph::erase_dead(int first_id) {
  for (int id = next_id() - 1; id >= first_id; --id) erase_if_dead(*nodes_[id]);
}

bool Graph::is_counter(const Node& node) const {
  const auto is_its_own = [&](const std::string& symbol) { return counters_.at(symbol) == &node; };
  return std::ranges::any_of(symbols_set_by(node), is_its_own) ||
         (node.body_ != nullptr &&
          std::ranges::any_of(node.body_->counters_, is_its_own, [](const auto& entry) { return entry.first; }));
}

void Graph::erase_if_dead(Node& node) {
  const auto is_live = [](const Node::Result& result) { return !result.users.empty() || !result.outputs.empty(); };
  for (std::vector<Node*> suspects{&node}; !suspects.empty();) {
    Node& suspect = *suspects.back();
    suspects.pop_back();
    if (suspect.erased_ || suspect.op_ == Op::Input) continue;
    if (std::ranges::any_of(suspect.results_, is_live) || is_counter(suspect)) continue;
    suspect.erased_ = true;
    unregister(suspect);
    for (const Value input : suspect.inputs_) {
      forget_user(result_of(input).users, &suspect);
      suspects.push_back(&input.producer());
    }
  }
}

void Graph::unregister(Node& node) {
  if (!node.hash_) return;
  const auto [first, end] = by_hash_.equal_range(*node.hash_);
  const auto entry = std::find_if(first, end, [&](const auto& each) { return each.second == &node; });
  if (entry != end) by_hash_.erase(entry);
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
  std::vector<bool> seen(roots.empty() ? 0 : roots.front().graph().next_id());
  std::vector<std::pair<Node*, size_t>> path;  // Each node with the number of its inputs visited.
  const auto visit = [&](Value value) {
    if (seen[value.producer().id()]) return;
    seen[value.producer().id()] = true;
    path.emplace_back(&value.producer(), 0);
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
