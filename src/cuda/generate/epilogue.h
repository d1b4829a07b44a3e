#pragma once

#include "cuda/generate/writer.h"

namespace kiln::cuda {

/// What an epilogue's `store` does with the region's outputs.
enum class Results {
  Stored,
  Returned,  ///< The only output replaces `sums`.
  Both,      ///< They are stored, and the first replaces `sums`, as it was rounded.
};

/// Completes a hand-written kernel with the rest of its region. The anchor's result is seen as rows of `columns`, and
/// `width` divides them. Before `definitions`, which hold the entry point, the source includes `header` and defines:
///
///   struct Epilogue {
///     const Arguments& arguments;
///     static constexpr int width;
///     static constexpr int constant_registers, operand_registers;  // What holding each of the two takes.
///     Constants constants(int column) const;         // Reads only weights, so it may come before the dependency wait.
///     Operands operands(int row, int column) const;  // The other loads. Call it early, to hide their latency.
///     void store(const Constants&, const Operands&, int row, int column, const float (&sums)[width]) const;
///   };
///
/// A region with Reduces (see ir/region.h) has `sums_read` or `sums_written` arrays `sums(which)`, with `sums_per_row`
/// floats a row. The kernel passes `store` the totals of the row of those read. For those written, `store` returns its
/// elements' share, and the kernel adds the shares of each run and writes them.
///
/// Each takes only rows and columns that exist. Sizes on the device may be read only after the wait.
Kernel with_epilogue(const Problem& problem, const Size& columns, int width, std::string entry, std::string_view header,
                     std::string_view definitions);
/// The same, for definitions that take addresses and sizes from `arguments` too.
Kernel with_epilogue(const Problem& problem, const Size& columns, int width, std::string entry, std::string_view header,
                     const std::function<std::string(Writer&)>& definitions, Results results = Results::Stored);
/// For such definitions: defines `sequel::Epilogue` for the problem's sequel, which takes `arguments.sequel`.
void add_sequel_epilogue(Writer& writer, const Size& columns, int width);

}  // namespace kiln::cuda
