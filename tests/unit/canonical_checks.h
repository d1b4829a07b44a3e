#pragma once

#include <gtest/gtest.h>

#include <string_view>

namespace kiln {

/// Whether canonicalize turns one graph into the other, keeps its results, and then changes nothing more.
/// The graphs share `sources`, their first lines. Each has one output, its value %y. The symbols are b, n and m.
testing::AssertionResult canonicalizes(std::string_view sources, std::string_view before, std::string_view after);

inline testing::AssertionResult is_canonical(std::string_view sources, std::string_view graph) {
  return canonicalizes(sources, graph, graph);
}

}  // namespace kiln
