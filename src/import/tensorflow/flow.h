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

inline bool is_if(std::string_view op) { return op == "If" || op == "StatelessIf"; }

class Flow {
 public:
  explicit Flow(const Model& model) : model_(model), main_{model.main} {}

  /// A tensor or node of the main graph.
  Edge find(std::string_view name) const { return resolve(main_, name); }
  Edge input(Site site, size_t index) const;
  Site control(Site site, size_t index) const;
  /// The same result of the function that this attribute of the node names.
  Edge result_of(Edge call, std::string_view attribute);
  /// What a call or an identity passes on. A variable's handle stands for its value, so a read is an identity.
  std::optional<Edge> passed_on(Edge edge);
  /// Follows `passed_on` to its end.
  Edge source(Edge edge);
  /// The nodes that change a variable, their first input, among all that may run when these do.
  std::vector<Site> writers(const Names& roots);

 private:
  static Edge resolve(const Frame& frame, std::string_view name);
  const Frame& enter(Site call, std::string_view attribute);

  const Model& model_;
  Frame main_;
  std::map<std::pair<Site, std::string_view>, Frame> frames_;
};

}  // namespace kiln::tensorflow
