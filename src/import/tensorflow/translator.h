// Works back from outputs along data edges, so that what only saves, trains or checks a model is never looked at. A
// node that fails is reported, and the walk goes on without blaming the nodes that read it.
#pragma once

#include <functional>

#include "import/symbols.h"
#include "import/tensorflow/variables.h"
#include "import/weights.h"

namespace kiln::tensorflow {

/// Whether some nodes of this op can be translated.
bool is_known(std::string_view op);

class Translator {
 public:
  using Report = std::function<void(Site, const std::string& reason)>;

  /// Constants may alias `file`, if there is one.
  Translator(Graph& graph, Flow& flow, Variables& variables, const MappedFile* file, Report report)
      : graph_(graph), flow_(flow), variables_(variables), file_(file), report_(std::move(report)) {}

  /// Feeds the edge from a new input of the graph. A negative size is dynamic.
  void add_input(Edge edge, std::string_view name, DType dtype, const Integers& shape);
  /// What reads the edge will be neither translated nor reported.
  void block(Edge edge) { results_[edge] = {}; }
  /// For a segment, which TensorFlow runs only when the main graph's Switches lead to it.
  void leave_switches_to_tensorflow() { follows_switches_ = false; }
  /// Whether the edge could be translated.
  bool translate(Edge edge) { return evaluate(edge).state == Result::Ready; }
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

  Result evaluate(Edge root);
  Result need(Edge edge);
  Result compute(Edge edge);
  Result gate_of(Site site);
  Result branch(Edge edge);
  Result merge(Edge edge);
  Values convert(Site site, Values inputs);

  Graph& graph_;
  Flow& flow_;
  Variables& variables_;
  const MappedFile* file_;
  Report report_;
  bool follows_switches_ = true;
  Symbols symbols_;
  Weights weights_;
  std::map<Edge, Result> results_;
  std::vector<Edge> stack_;
};

}  // namespace kiln::tensorflow
