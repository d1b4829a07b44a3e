#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

void refuse_reduction(Call& call) { call.choice<bool>("reduction", {{"none", true}}); }

Value import_scatter_elements(Call& call) {
  refuse_reduction(call);
  return scatter_elements(call.input(0), call.input(1), call.input(2), call.integer("axis", 0));
}

Value import_scatter_nd(Call& call) {
  refuse_reduction(call);
  return scatter_nd(call.input(0), call.input(1), call.input(2));
}

Value import_compress(Call& call) {
  const Value x = call.input(0);
  return gather(call.has("axis") ? x : merge_axes(x, 0, x.rank()), nonzero(call.input(1)), call.integer("axis", 0));
}

Value import_one_hot(Call& call) {
  const Fractions depth = call.fractions_input(1, "depth");
  const Value values = call.input(2);
  if (depth.size() != 1 || values.shape() != Shape{2}) fail("it takes one depth and two values");
  const Value is_on =
      one_hot(call.input(0), floor_divide(depth[0].numerator, depth[0].denominator), call.integer("axis", -1));
  return select(is_on, slice_axis(values, 0, 1, 1), slice_axis(values, 0, 0, 1));
}

Value import_eye_like(Call& call) {
  const Value x = call.input(0);
  if (x.rank() != 2) fail("the input must be a matrix, not {}", x.type());
  const Value on_diagonal = equal(positions_along(x, 1) - positions_along(x, 0), call.integer("k", 0));
  return convert(on_diagonal, call.has("dtype") ? dtype_of(call.integer("dtype")) : x.dtype());
}

Value import_trilu(Call& call) {
  const Value diagonal = call.has_input(1) ? call.scalar_input(1) : size_scalar(call.graph(), 0);
  return triangle(call.input(0), diagonal, call.flag("upper", true));
}

Value import_range(Call& call) {
  call.ignore({"stash_type"});
  return arange(call.scalar_input(0), call.scalar_input(1), call.scalar_input(2));
}

constexpr Operator kOperators[] = {
    {"Compress", import_compress},
    {"EyeLike", import_eye_like},
    {"Gather", [](Call& call) { return gather(call.input(0), call.input(1), call.integer("axis", 0)); }},
    {"GatherElements",
     [](Call& call) { return gather_elements(call.input(0), call.input(1), call.integer("axis", 0)); }},
    {"GatherND", [](Call& call) { return gather_nd(call.input(0), call.input(1), call.integer("batch_dims", 0)); }},
    {"NonZero", [](Call& call) { return nonzero_coordinates(call.input(0)); }},
    {"OneHot", import_one_hot},
    {"Range", import_range},
    {"ScatterElements", import_scatter_elements},
    {"ScatterND", import_scatter_nd},
    {"Trilu", import_trilu},
};

}  // namespace

Operators indexing_operators() { return kOperators; }

}  // namespace kiln::onnx
