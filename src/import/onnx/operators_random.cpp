#include <bit>

#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/random.h"

namespace kiln::onnx {
namespace {

Value seed_of(Call& call) {
  return random_seed(call.graph(),
                     call.has("seed") ? std::optional(std::bit_cast<int64_t>(call.real("seed"))) : std::nullopt);
}

DType dtype_or(Call& call, DType fallback) { return call.has("dtype") ? dtype_of(call.integer("dtype")) : fallback; }

template <bool is_normal, bool is_like>
Value import_random(Call& call) {
  const DType dtype = dtype_or(call, is_like ? call.input(0).dtype() : DType::F32);
  const DType wide = is_narrow_float(dtype) ? DType::F32 : dtype;
  const Shape shape = is_like ? call.input(0).shape() : to_shape(call.integers("shape"));
  if (is_normal) return random_normal(seed_of(call), shape, wide) * call.real("scale", 1) + call.real("mean", 0);
  const double low = call.real("low", 0);
  return random_uniform(seed_of(call), shape, wide) * (call.real("high", 1) - low) + low;
}

Value import_bernoulli(Call& call) {
  const Value chance = call.input(0);
  const Value hits = less(random_uniform(seed_of(call), chance.shape(), chance.dtype()), chance);
  return convert(hits, dtype_or(call, chance.dtype()));
}

Value import_multinomial(Call& call) {
  return cast(random_classes(seed_of(call), call.input(0), call.integer("sample_size", 1)), dtype_or(call, DType::I32));
}

Values import_dropout(Call& call) {
  call.ignore({"ratio", "is_test"});  // Before opset 12 it never drops anything in inference.
  const Value x = call.input(0);
  const auto seed = call.has("seed") ? std::optional(call.integer("seed")) : std::nullopt;
  if (!call.has_input(2) || known_scalar(call.input(2)) == 0) {
    return {x, expand(scalar(call.graph(), 1, call.opset() < 10 ? x.dtype() : DType::Bool), x.shape())};
  }
  const Value given = call.has_input(1) ? cast(call.scalar_input(1), x.dtype()) : scalar(call.graph(), 0.5, x.dtype());
  const Value ratio = select(call.scalar_input(2), given, 0);
  const Value kept = less_equal(ratio, random_uniform(random_seed(call.graph(), seed), x.shape(), x.dtype()));
  return {select(kept, x / (1 - ratio), 0), kept};
}

constexpr Operator kRandomOperators[] = {
    {"Bernoulli", import_bernoulli},
    {"Dropout", import_dropout},
    {"Multinomial", import_multinomial},
    {"RandomNormal", import_random<true, false>},
    {"RandomNormalLike", import_random<true, true>},
    {"RandomUniform", import_random<false, false>},
    {"RandomUniformLike", import_random<false, true>},
};

}  // namespace

Operators random_operators() { return kRandomOperators; }

}  // namespace kiln::onnx
