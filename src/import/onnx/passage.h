// The branches and loops of ops/control.h, for bindings: sequences and optionals pass through them as tensors.
#pragma once

#include "import/onnx/binding.h"

namespace kiln::onnx {

/// Thrown where the two branches give a tensor different ranks. See forks.h.
struct RanksDiffer {
  Value condition;
};

Bound branch_on(Value condition, const std::function<Bound(Graph&, bool holds)>& branch);

struct Step {
  Value proceed;
  Bound carried;
  Values rows;
};

Bound carry(Graph& graph, Value trips, Value proceed, const Bound& initial,
            const std::function<Step(Graph& body, Value number, const Bound& carried)>& step);

}  // namespace kiln::onnx
