#include "ops/experts.h"

#include "base/error.h"
#include "ops/control.h"
#include "ops/shapes.h"
#include "ops/sorting.h"

namespace kiln {

Value multiply_by_experts(Value x, Value weights, Value choices) {
  if (x.rank() != 2 || weights.rank() != 3 || choices.rank() != 2) {
    fail("{} and the weights {} do not fit the indices {}", x.type(), weights.type(), choices.type());
  }
  Graph& graph = x.graph();
  graph.require(x.size(0), Requirement::Relation::Equal, choices.size(0), "the input has {} rows, but the indices {}");
  const Value listed = flattened(choices), chosen = unique(listed, 0, true).values;
  const auto step = [&](Graph& body, Value number, const Values& carried) {
    const Value expert = gather(capture(body, chosen), number, 0);
    const Value places = nonzero(equal(capture(body, listed), expert));
    const Value rows = gather(capture(body, x), places / size_scalar(body, choices.size(1)), 0);
    return Iteration{{}, {scatter(carried[0], places, matmul(rows, gather(capture(body, weights), expert, 0)))}};
  };
  const Value zeros = expand(scalar(graph, 0, x.dtype()), {listed.size(0), weights.size(2)});
  return split_axis(loop(graph, size_scalar(graph, chosen.size(0)), {}, {zeros}, step)[0], 0, choices.shape());
}

}  // namespace kiln
