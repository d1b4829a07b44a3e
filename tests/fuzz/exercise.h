#pragma once

#include <string>

namespace kiln::fuzz {

/// Builds an engine for the CPU through the public API, and runs it if that is cheap. `variety` picks the precision and
/// the inputs. A refusal is no finding, unless its message is the standard library's.
void exercise(const std::string& path, size_t variety);

}  // namespace kiln::fuzz
