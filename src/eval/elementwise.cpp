#include "eval/elementwise.h"

#include "base/error.h"
#include "eval/elementwise_loops.h"

namespace kiln {
namespace {

struct ForAnyProcessor {
  template <typename T>
  static constexpr bool kTakes = true;
  template <ElementwiseLoop kLoop>
  static constexpr ElementwiseLoop run = kLoop;
};

}  // namespace

ElementwiseLoop elementwise_loop(Op op, DType operand, DType result) {
  const ElementwiseLoop loop = loops::find<ForAnyProcessor>(op, operand, result);
  if (loop == nullptr) fail("{} does not take {}", op, operand);
  return loop;
}

Tensor identity_of(Op combine, DType dtype) {
  const double value = combine == Op::Add        ? 0
                       : combine == Op::Multiply ? 1
                       : combine == Op::Minimum  ? HUGE_VAL
                                                 : -HUGE_VAL;
  const double held = dtype == DType::Bool && value < 0 ? 0 : value;
  Tensor identity(dtype, {});
  elementwise_loop(Op::Cast, DType::F64, dtype)(identity.data(), &held, nullptr, nullptr, 1);
  return identity;
}

}  // namespace kiln
