#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// Completes a hand-written kernel with the rest of its region. The anchor's result is seen as rows of `columns`, and
/// `width` divides them. Before `definitions`, which hold the entry point, the source includes `header` and defines:
///
///   struct Epilogue {
///     const Arguments& arguments;
///     static constexpr int width;
///     Constants constants(int column) const;         // Reads only weights, so it may come before the dependency wait.
///     Operands operands(int row, int column) const;  // The other loads. Call it early, to hide their latency.
///     void store(const Constants&, const Operands&, int row, int column, const float (&sums)[width]) const;
///   };
///
/// Each takes only rows and columns that exist. The problem fits 32 bits and has no sizes on the device.
Kernel with_epilogue(const Problem& problem, const Size& columns, int width, std::string entry, std::string_view header,
                     std::string_view definitions);

}  // namespace kiln::cuda
