#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/attributes.h"

namespace kiln {

class Graph;
class Node;

struct Type {
  DType dtype;
  Shape shape;
  bool operator==(const Type&) const = default;
};

/// "f32[batch, 768]"
std::string to_string(const Type& type);

/// One result of a node. Cheap to copy, and valid as long as its graph.
class Value {
 public:
  Value() = default;
  Value(Node* producer, int index) : producer_(producer), index_(index) {}

  explicit operator bool() const { return producer_ != nullptr; }
  bool operator==(const Value&) const = default;

  Node& producer() const { return *producer_; }
  int index() const { return index_; }
  Graph& graph() const;
  Op op() const;
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  const Size& size(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Size count() const { return product(shape()); }
  /// Whether it can be computed when the engine is built: it depends on no input and no symbol.
  bool is_constant() const;
  /// The nodes that read it, once for each operand.
  const std::vector<Node*>& users() const;
  bool is_output() const;
  /// Whether exactly one node reads it, and it is not an output of the graph.
  bool has_one_user() const;

 private:
  Node* producer_ = nullptr;
  int index_ = 0;
};

using Values = std::vector<Value>;
using Subgraphs = std::vector<std::shared_ptr<const Graph>>;

/// The name and op of the model's node that a node stands for.
struct Origin {
  std::string name;
  std::string op;
};

/// `node "down1/conv" (Conv)`
std::string to_string(const Origin& origin);

class Node {
 public:
  Op op() const { return op_; }
  /// Unique in the graph, and increasing with the time of creation.
  int id() const { return id_; }
  Graph& graph() const { return *graph_; }
  const Values& inputs() const { return inputs_; }
  Value input(size_t index) const { return inputs_.at(index); }
  int output_count() const { return static_cast<int>(results_.size()); }
  Value output(int index = 0) const { return {const_cast<Node*>(this), index}; }
  Values outputs() const;
  const Attributes& attributes() const { return attributes_; }
  /// A composite's definition: a graph whose inputs and outputs match the node's by position. It shares our symbols.
  const std::shared_ptr<const Graph>& body() const { return body_; }
  /// The branches of an If, or the one graph that a Loop repeats.
  const Subgraphs& subgraphs() const { return subgraphs_; }
  const Origin& origin() const { return origin_; }
  /// Whether it has been removed from the graph. Its memory lasts as long as the graph.
  bool is_erased() const { return erased_; }

 private:
  friend class Graph;
  friend class Value;
  struct Result {
    Type type;
    std::vector<Node*> users;
    std::vector<size_t> outputs;  ///< Its positions among the graph's.
  };

  Graph* graph_ = nullptr;
  Op op_{};
  int id_ = 0;
  bool constant_ = false;
  bool erased_ = false;
  Values inputs_;
  std::vector<Result> results_;
  Attributes attributes_;
  std::shared_ptr<const Graph> body_;
  Subgraphs subgraphs_;
  Origin origin_;
  std::optional<uint64_t> hash_;  ///< Nothing if it is not to be merged.
};

/// Something assumed of sizes and not proved. It is checked when shapes are bound.
struct Requirement {
  enum class Relation { Equal, AtMost, EqualOrOne };
  Size left;
  Relation relation;
  Size right;
  Origin origin;
  /// With "{}" twice, for the values of left and right. It never holds text from the model.
  std::string message;

  /// Symbols that the bindings leave open get the benefit of the doubt.
  bool holds(const Bindings& bindings) const;
  /// Fails unless it holds.
  void check(const Bindings& bindings) const;
};

class Graph {
 public:
  struct Output {
    std::string name;
    Value value;
  };

  Graph() = default;
  /// `scope` sets the symbols that are made here apart from those of related graphs. `outer` is the graph that a
  /// subgraph is being built for.
  explicit Graph(std::string scope, Graph* outer = nullptr) : scope_(std::move(scope)), outer_(outer) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Infers the types, records what they require, and returns an equal node if there is one. It does not fold:
  /// passes and importers build through ops/builder.h.
  Node& add(Op op, Values inputs, Attributes attributes = {}, std::shared_ptr<const Graph> body = nullptr,
            Subgraphs subgraphs = {});
  Value add_input(std::string name, Type type);
  void add_output(std::string name, Value value);
  void set_output(size_t index, Value value);
  /// Adds a copy of a node, from this graph or another, with other inputs and the same origin.
  Node& add_copy(const Node& node, Values inputs);
  /// The input that stands for a value of the outer graph. It is added the first time.
  Value add_capture(Value outer);

  const std::string& scope() const { return scope_; }
  /// These two are valid only while the subgraph is being built. The captures stand for its last inputs.
  Graph* outer() const { return outer_; }
  const Values& captures() const { return captures_; }

  const Values& inputs() const { return inputs_; }
  const std::string& input_name(size_t index) const { return inputs_.at(index).producer().attributes().text("name"); }
  const std::vector<Output>& outputs() const { return outputs_; }
  Values output_values() const;
  /// The inputs, then the nodes that the outputs need, each after its own inputs.
  std::vector<Node*> nodes() const;
  /// Results of the nodes that set the symbols in the node's attributes. It depends on them, though it reads none.
  Values counters(const Node& node) const;
  std::unique_ptr<Graph> clone() const;
  /// Gives a control node subgraphs that mean the same as its own.
  static void set_subgraphs(Node& node, Subgraphs subgraphs) { node.subgraphs_ = std::move(subgraphs); }

  /// Makes all users of `old`, but `replacement` itself, read `replacement`, which has the same type in every valid
  /// run. Users that become equal are merged, and nodes that become dead are erased.
  void replace(Value old, Value replacement);
  /// Erases the dead nodes whose id is at least `first_id`, such as those left by an abandoned rewrite, and whatever
  /// only they used. Dead nodes count as users until then.
  void erase_dead(int first_id = 0);
  int next_id() const { return static_cast<int>(nodes_.size()); }

  /// New nodes and requirements take this origin.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  const Origin& origin() const { return origin_; }

  /// Fails at once if it can never hold, and records it unless it always does.
  void require(const Size& left, Requirement::Relation relation, const Size& right, std::string message);
  void require(const Requirement& requirement);
  const std::vector<Requirement>& requirements() const { return requirements_; }
  /// The size's range, knowing that no tensor has a negative size.
  Range range_of(const Size& size) const;

 private:
  static Node::Result& result_of(Value value) { return value.producer().results_[value.index()]; }
  Node* find_same(uint64_t hash, Op op, const Values& inputs, const Attributes& attributes) const;
  Node* redirect(Node& user, Value from, Value to);
  bool is_counter(const Node& node) const;
  void erase_if_dead(Node& node);
  void unregister(Node& node);

  std::vector<std::unique_ptr<Node>> nodes_;
  std::unordered_multimap<uint64_t, Node*> by_hash_;
  std::map<std::string, Node*> counters_;  ///< The node that sets each symbol that depends on data. None is erased.
  Values inputs_;
  std::vector<Output> outputs_;
  std::vector<Requirement> requirements_;
  std::unordered_set<std::string> required_;
  Origin origin_;
  std::string scope_;
  Graph* outer_ = nullptr;
  Values captures_;
};

/// The producers of `roots` and all that they depend on, each after its own inputs and counters.
std::vector<Node*> dependencies_of(std::span<const Value> roots);

inline Graph& Value::graph() const { return producer_->graph(); }
inline Op Value::op() const { return producer_->op(); }
inline const Type& Value::type() const { return producer_->results_[index_].type; }
inline bool Value::is_constant() const { return producer_->constant_; }
inline const std::vector<Node*>& Value::users() const { return producer_->results_[index_].users; }
inline bool Value::is_output() const { return !producer_->results_[index_].outputs.empty(); }

}  // namespace kiln

template <>
struct std::hash<kiln::Value> {
  size_t operator()(const kiln::Value& value) const noexcept {
    return std::hash<const void*>()(&value.producer()) + value.index();
  }
};
