// The flags of TensorRT's trtexec, so that its command lines can be pasted.
#pragma once

#include "commands.h"

namespace kiln::cli {

/// Applies those of the arguments that are trtexec's flags, and gives the others.
std::vector<std::string> take_trtexec_flags(const std::vector<std::string>& arguments, Settings& settings);
/// For --help.
extern const char* const kTrtexecHelp;

}  // namespace kiln::cli
