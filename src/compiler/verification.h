#pragma once

#include "compiler/variant.h"

namespace kiln {

struct Verdict {
  bool passed;
  std::string report;  ///< Each output's error, and after a failure the first node that diverges.
};

/// Compares a variant, as it is, with the interpreter on its canonical graph. The inputs are on the host. A tolerance
/// of zero stands for that of the variant's precision.
Verdict verify(const Variant& variant, std::span<const Argument> inputs, double tolerance);

}  // namespace kiln
