#pragma once

#include <functional>
#include <string>

namespace kiln {

enum class Severity { Debug, Progress, Info, Warning };

/// Where messages go. It is passed along, not global, so that it crosses into back ends loaded at run time.
using Log = std::function<void(Severity, const std::string&)>;

}  // namespace kiln
