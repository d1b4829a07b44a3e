#include "graph_text.h"

#include <random>

#include "base/error.h"
#include "ops/composites.h"

namespace kiln {
namespace {

Tensor seeded_weight(const std::string& name, DType dtype, const Integers& shape) {
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 random(seed);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = is_float(dtype) ? random() / 0x1p31 - 1 : random() % 2;
  return Tensor::from_reals(dtype, shape, values);
}

Value build_composite(Op op, const Values& operands, const Attributes& attributes) {
  const auto flag = [&](std::string_view name) { return attributes.integer(name) != 0; };
  switch (op) {
    case Op::Gelu: return gelu(operands.at(0), flag("tanh"));
    case Op::Softmax: return softmax(operands.at(0), attributes.integer("axis"));
    case Op::Normalize:
      return normalize(operands.at(0), attributes.integers("axes"), attributes.real("epsilon"), flag("centred"));
    case Op::Attention:
      return attention(operands.at(0), operands.at(1), operands.at(2), operands.size() > 3 ? operands[3] : Value(),
                       {attributes.real("scale"), flag("causal"), flag("zero_masked_rows")});
    default: fail("{} needs a body", op);
  }
}

}  // namespace

std::unique_ptr<Graph> parse_test_graph(std::string_view text) {
  return parse_graph(text, {seeded_weight, build_composite});
}

}  // namespace kiln
