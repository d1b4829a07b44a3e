#include "import/known.h"

#include <algorithm>

#include "base/error.h"
#include "import/inputs.h"
#include "ops/reading.h"

namespace kiln {

Shape sizes_in(Value list, std::string_view role) {
  if (is_float(list.dtype())) fail("the {} must hold integers, not {}", role, list.dtype());
  if (!list.count().is_constant())
    fail_for_shapes(list.graph(), list.count(),
                    format("the {} must have a fixed length, but is {}", role, list.type()));
  return read_sizes(list);
}

Integers integers_in(Value list, std::string_view role) {
  const Shape known = sizes_in(list, role);
  if (std::ranges::any_of(known, is_read_back)) {
    fail_for_values(
        list, format("the {} must be known when the engine is built, not computed from the values of an input", role));
  }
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
  if (!list.count().is_constant()) {
    fail_for_shapes(list.graph(), list.count(),
                    format("the {} must have a fixed length, but are {}", role, list.type()));
  }
  return read_fractions(list);
}

}  // namespace kiln
