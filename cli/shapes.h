#pragma once

#include <string_view>

#include "commands.h"

namespace kiln::cli {

std::vector<std::string> split(std::string_view text, char separator);
/// "1x3x224x224", or "scalar". Gives nothing for any other text.
std::optional<Sizes> parse_sizes(std::string_view text);
/// Adds NAME=8x128 or NAME=1x16:8x128:32x512 to the first profile.
void add_shape(const std::string& text, Settings& settings);

}  // namespace kiln::cli
