#include "ir/operations.h"

namespace kiln {

Size operations_of(const Node& node) {
  const Size results = node.output().count();
  switch (node.op()) {
    case Op::MatMul: return results * node.input(0).size(-1) * 2;
    case Op::Recur: return node.input(0).count() * node.output().size(3) * 2;
    case Op::Conv: return results * product(std::span(node.input(1).shape()).subspan(1)) * 2;
    case Op::ConvTranspose: {
      const Shape& input = node.input(0).shape();
      return product(std::span(input).first(input.size() - 1)) * node.input(1).count() * 2;
    }
    case Op::Attention: {
      const bool is_packed = node.inputs().size() > 4;
      const Size keys = is_packed ? node.attributes().sizes("longest")[1] : node.input(1).size(1);
      return (node.input(0).count() + results) * keys * 2;
    }
    default: return 0;
  }
}

}  // namespace kiln
