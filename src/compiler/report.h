#pragma once

#include <string>

#include "compiler/variant.h"

namespace kiln {

/// That of a step's arithmetic, such as "fp16". Else the type that it works on, such as "i64".
std::string precision_of(const Node& step, Precision engine);

/// Runs the request, times each step, and describes the steps against the device's limits. docs/report.md lists the
/// fields of the JSON. `source` is the model as it was imported, whose nodes are accounted for.
std::string report(const Variant& variant, const Request& request, const Graph& source);

}  // namespace kiln
