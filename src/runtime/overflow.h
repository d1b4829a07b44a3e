#pragma once

#include "ir/graph.h"
#include "runtime/precision.h"

namespace kiln {

/// How every back end reports that a step narrowed a finite value to an infinity.
[[noreturn]] inline void fail_overflow(const Node& step, std::string_view when = "") {
  throw Overflow(format("{}{}: a value is too large for fp16", when, step.origin()));
}

}  // namespace kiln
