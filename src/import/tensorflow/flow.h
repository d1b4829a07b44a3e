// A model's edges, followed into and out of its functions as if every call were inlined.
#pragma once

#include <compare>
#include <string>

#include "import/tensorflow/proto.h"
#include "ir/graph.h"

namespace kiln::tensorflow {

struct Frame;

/// A node, in one call of the function that holds it.
struct Site {
  const Frame* frame = nullptr;
  const NodeDef* node = nullptr;

  auto operator<=>(const Site&) const = default;  // NOLINT(modernize-use-nullptr): its 0 is no pointer.
  Origin origin() const;
};

/// One result of a node.
struct Edge {
  Site site;
  size_t index = 0;

  auto operator<=>(const Edge&) const = default;  // NOLINT(modernize-use-nullptr): its 0 is no pointer.
  std::string_view op() const { return site.node->op; }
};

/// The main graph, or one call of a function.
struct Frame {
  const Body& body;
  Site call;
  std::string prefix;  ///< The calls that led here, for the names of nodes.
  int depth = 0;
};

inline bool is_call(std::string_view op) { return op == "PartitionedCall" || op == "StatefulPartitionedCall"; }
inline bool is_if(std::string_view op) { return op == "If" || op == "StatelessIf"; }
inline bool is_case(std::string_view op) { return op == "Case" || op == "StatelessCase"; }
inline bool is_while(std::string_view op) { return op == "While" || op == "StatelessWhile"; }
inline bool is_switch(std::string_view op) { return op == "Switch" || op == "RefSwitch"; }
/// Whether its results are its inputs. A variable's handle stands for its value, so a read is an identity.
bool is_identity(std::string_view op);
/// Whether it changes the variable that is its first input.
bool is_writer(std::string_view op);

class Flow {
 public:
  explicit Flow(const Model& model) : model_(model), main_{model.main} {}

  const Frame& main() const { return main_; }
  /// A tensor or node of the main graph.
  Edge find(std::string_view name) const { return resolve(main_, name); }
  Edge input(Site site, size_t index) const;
  Site control(Site site, size_t index) const;
  /// This call of a function that an attribute of the node names.
  const Frame& enter(Site call, std::string_view attribute, size_t position = 0);
  static Edge result(const Frame& frame, size_t index);
  /// What one of a While's functions is given in each iteration.
  static Edge argument(const Frame& frame, size_t index);
  /// Whether a While's body hands this value on as it got it.
  bool is_invariant(Site loop, size_t index);
  /// What a call, an identity or a loop passes on unchanged.
  std::optional<Edge> passed_on(Edge edge);
  /// Follows `passed_on` to its end.
  Edge source(Edge edge);
  /// The nodes of every function that this node may call, directly or not.
  std::vector<Site> within(Site call);
  /// The nodes that change a variable, among all that may run when these do.
  std::vector<Site> writers(const Names& roots);

 private:
  static Edge resolve(const Frame& frame, std::string_view name);

  const Model& model_;
  Frame main_;
  std::map<std::tuple<Site, std::string_view, size_t>, Frame> frames_;
};

}  // namespace kiln::tensorflow
