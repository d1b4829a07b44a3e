#include "import/known.h"

#include "base/error.h"
#include "eval/interpreter.h"
#include "ops/builder.h"

namespace kiln {
namespace {

[[noreturn]] void fail_as_data_dependent(std::string_view role) {
  fail("the {} must follow from constants and input shapes. Taking it from the values of an input is not supported yet",
       role);
}

}  // namespace

Shape sizes_in(Value list, std::string_view role) {
  if (is_float(list.dtype())) fail("the {} must hold integers, not {}", role, list.dtype());
  if (std::optional<Shape> known = known_sizes(list)) return *std::move(known);
  if (!list.is_constant()) fail_as_data_dependent(role);
  const Tensor elements = evaluate_constant(cast(list, DType::I64));
  return to_shape({elements.data<int64_t>(), static_cast<size_t>(elements.count())});
}

Integers integers_in(Value list, std::string_view role) {
  const Shape known = sizes_in(list, role);
  if (!is_static(known)) fail("the {} must be constant, not {}", role, bracketed(known));
  return evaluate(known);
}

int64_t integer_in(Value one, std::string_view role) {
  const Integers list = integers_in(one, role);
  if (list.size() != 1) fail("the {} must be one number, not {}", role, bracketed(list));
  return list.front();
}

Fractions fractions_in(Value list, std::string_view role) {
  if (std::optional<Fractions> known = known_fractions(list)) return *std::move(known);
  if (list.is_constant()) fail("the {} are out of range", role);
  fail_as_data_dependent(role);
}

}  // namespace kiln
