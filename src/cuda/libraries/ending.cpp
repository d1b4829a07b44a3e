#include "cuda/libraries/ending.h"

#include "base/format.h"

namespace kiln::cuda {
namespace {

/// The step's input that `x` is, element for element.
std::optional<int> whole_input(const Region& region, Value x) {
  const View view = view_of(x);
  if (view.base.op() != Op::Input || view.offset != 0 || !view.is_dense() || view.base.count() != x.count())
    return std::nullopt;
  return region.input_index(view.base);
}

bool is_zero(Value x) {
  const Value base = view_of(x).base;
  return base.op() == Op::Constant && base.count() == 1 && base.producer().attributes().tensor().real(0) == 0;
}

bool absorb_term(const Region& region, Value term, Ending& ending) {
  const std::optional<int> input = whole_input(region, term);
  if (!input) return false;
  const Value stored = region.node().input(*input);
  const Value result = region.anchor()->output();
  const bool is_row = term.rank() > 0 && term.size(-1) == result.size(-1) && term.count() == result.size(-1);
  if (!ending.bias && is_row && stored.is_constant()) {
    ending.bias = input;
  } else if (!ending.residual && term.count() == result.count() && stored.dtype() == ending.dtype) {
    ending.residual = input;
  } else {
    return false;
  }
  return true;
}

/// Extends `ending`, which gives `x`, by the node that reads `x`.
bool absorb(const Problem& problem, const Node& user, Value x, Ending& ending) {
  if (user.op() == Op::Reshape) return true;
  if (ending.activation != Activation::None || user.output().count() != x.count()) return false;
  const Value other = user.input(0) == x ? user.inputs().back() : user.input(0);
  switch (user.op()) {
    case Op::Add: return absorb_term(problem.region, other, ending);
    case Op::Maximum: ending.activation = Activation::Relu; return is_zero(other);
    case Op::Gelu:
      // The libraries promise no accuracy for their tanh. The two forms differ by less than 5e-4.
      ending.activation = Activation::TanhGelu;
      return is_narrow_float(ending.dtype) ||
             (user.attributes().integer("tanh") != 0 && problem.precision == Precision::TF32);
    default: return false;
  }
}

}  // namespace

std::string to_string(const Ending& ending) {
  return format("{} {} {} {}", ending.dtype, ending.bias.has_value(), ending.residual.has_value(),
                static_cast<int>(ending.activation));
}

std::optional<Ending> match_ending(const Problem& problem) {
  const Region& region = problem.region;
  if (region.node().output_count() != 1) return std::nullopt;
  Ending ending{region.node().output().dtype()};
  Value x = region.anchor()->output();
  for (; !x.is_output(); x = x.users().front()->output()) {
    if (!x.has_one_user() || !absorb(problem, *x.users().front(), x, ending)) return std::nullopt;
  }
  return ending;
}

}  // namespace kiln::cuda
