#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kiln {

/// Runs a program, whose path is the first of `arguments`, on `input`, and gives its output. Fails with its error
/// output if it fails or gives nothing. Thread-safe.
std::string run_program(std::span<const std::string> arguments, std::string_view input);

}  // namespace kiln
