// Operands that decide shapes. Sizes and fractions that depend on data are read back as the engine runs, and integers
// must be known when it is built. `role` names them in the error.
#pragma once

#include <string_view>

#include "base/error.h"
#include "ops/fractions.h"

namespace kiln {

Shape sizes_in(Value list, std::string_view role);
Integers integers_in(Value list, std::string_view role);
int64_t integer_in(Value one, std::string_view role);
Fractions fractions_in(Value list, std::string_view role);

/// The meaning of the spelling that was given.
template <typename T>
T choose(std::string_view role, std::string_view given, std::initializer_list<std::pair<std::string_view, T>> choices) {
  std::vector<std::string_view> known;
  for (const auto& [spelling, meaning] : choices) {
    if (spelling == given) return meaning;
    known.push_back(spelling);
  }
  fail("the {} \"{}\" is not supported. These are: {}", role, given, join(known));
}

}  // namespace kiln
