#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

void add_recurrence(Builder& builder, const Node& node);

}  // namespace kiln::cpu
