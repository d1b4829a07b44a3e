// Works back from outputs along data edges, so that what only saves, trains or checks a model is never looked at. A
// node that fails is reported, and the walk goes on without blaming the nodes that read it.
#pragma once

#include <deque>
#include <functional>

#include "import/symbols.h"
#include "import/tensorflow/variables.h"
#include "import/weights.h"

namespace kiln::tensorflow {

/// Whether some nodes of this op can be translated.
bool is_known(std::string_view op);

class Translator {
 public:
  /// Does the work for a node. If that throws, it reports why and returns false.
  using Attempt = std::function<bool(Site, const std::function<void()>& work)>;

  /// Constants may alias `file`, if there is one.
  Translator(Graph& graph, Flow& flow, Variables& variables, const MappedFile* file, Attempt attempt,
             InputHints hints = {})
      : flow_(flow),
        variables_(variables),
        file_(file),
        attempt_(std::move(attempt)),
        symbols_(std::move(hints)),
        scopes_{Scope{graph}} {}

  /// Feeds the edge from a new input of the graph. A negative size is dynamic.
  void add_input(Edge edge, std::string_view name, DType dtype, const std::optional<Integers>& shape);
  /// What reads the edge will be neither translated nor reported.
  void block(Edge edge) { scopes_.front().results[edge] = {}; }
  /// For a segment, which TensorFlow runs only when the main graph's Switches lead to it.
  void leave_switches_to_tensorflow() { follows_switches_ = false; }
  /// Null if the edge could not be translated.
  Value translate(Edge edge) { return evaluate(edge).value; }
  /// `type` is the DataType number that the model declares, or 0.
  void add_output(Edge edge, std::string_view name, int64_t type);

 private:
  /// What is known of an edge. A node takes the greatest state among its inputs.
  struct Result {
    enum State : uint8_t {
      Ready,
      Blocked,
      Dead,  ///< It lies behind the side of a Switch that is not taken.
      Pending,
    };
    State state = Blocked;
    Value value;
  };

  /// The graph, or the subgraph of a branch or a loop, that is being built.
  struct Scope {
    Graph& graph;
    std::map<Edge, Result> results;
    std::vector<Edge> stack;
  };
  using Indices = std::vector<size_t>;
  using Branches = std::vector<std::pair<Value, const Frame*>>;

  Graph& graph() { return scopes_.back().graph; }
  static std::optional<bool> known_truth(Value condition);

  Result evaluate(Edge root);
  Result need(Edge edge);
  Result compute(Edge edge);
  /// Keeps all the results of the edge's node, and gives the edge's.
  Result record(Edge edge, const Values& values);
  Result gate_of(Site site);
  Result follow_switch(Edge edge);
  Result merge(Edge edge);
  Value parameter(Site site);

  Result control(Edge edge);
  Branches branches_of(Site site, Value selector);
  Values translate_branches(Site site, Value selector);
  Values translate_loop(Site site, const Values& inputs);
  /// Builds the `wanted` results of a function in `graph`. A loop gives values for the arguments that it carries.
  Values call(const Frame& frame, Graph& graph, const Indices& carried, const Values& arguments, const Indices& wanted);

  Flow& flow_;
  Variables& variables_;
  const MappedFile* file_;
  Attempt attempt_;
  bool follows_switches_ = true;
  Symbols symbols_;
  Weights weights_;
  std::deque<Scope> scopes_;  ///< From the outermost.
};

}  // namespace kiln::tensorflow
