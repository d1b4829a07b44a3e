#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

/// A MatMul of f64, which oneDNN lacks.
void add_double_product(Builder& builder, const Node& node);

}  // namespace kiln::cpu
