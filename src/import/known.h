// Operands that must be known when the engine is built. `role` names them in the error.
#pragma once

#include <string_view>

#include "ops/fractions.h"

namespace kiln {

Shape sizes_in(Value list, std::string_view role);
Integers integers_in(Value list, std::string_view role);
int64_t integer_in(Value one, std::string_view role);
Fractions fractions_in(Value list, std::string_view role);

}  // namespace kiln
