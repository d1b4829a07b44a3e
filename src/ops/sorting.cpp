#include "ops/sorting.h"

#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// Puts element i at `order[i]`, which undoes a gather by that permutation.
Value unsorted(Value x, Value order) { return scatter(x, order, x); }

/// A vector's runs of equal elements, once it is sorted.
struct Runs {
  explicit Runs(Value keys) : order(sorted_positions(keys, 0, keys.size(0), false)) {
    const Value sorted = gather(keys, order, 0), places = iota(keys.graph(), keys.size(0));
    starts = either(equal(places, 0), invert(equal(sorted, gather(sorted, maximum(places - 1, 0), 0))));
    numbers = unsorted(cumsum(cast(starts, DType::I64), 0) - 1, order);
  }

  Value order;
  Value starts;   ///< For each element in sorted order, whether it starts a run.
  Value numbers;  ///< For each element in its own place, the number of its run.
};

/// One key for each row, which compares as the rows do. Each round ranks all elements and joins neighbouring ranks.
Value keys_of_rows(Value rows) {
  while (rows.size(1).constant() > 1) {
    const Size pairs = ceil_divide(rows.size(1), 2);
    const Value ranks =
        pad(reshape(Runs(flattened(rows)).numbers, rows.shape()), {0, 0}, {0, pairs * 2 - rows.size(1)});
    rows =
        slice_axis(ranks, 1, 0, pairs, 2) * size_scalar(rows.graph(), rows.count()) + slice_axis(ranks, 1, 1, pairs, 2);
  }
  return rows.size(1) == 0 ? expand(size_scalar(rows.graph(), 0), {rows.size(0)}) : flattened(rows);
}

}  // namespace

Value sorted_positions(Value x, int64_t axis, const Size& count, bool descending) {
  const Value lines = move_axis(x, axis, -1);
  const Value positions = make(x.graph(), Op::Sort, {merge_axes(lines, 0, x.rank() - 1)},
                               {{"descending", int64_t{descending}}, {"count", Shape{count}}});
  return move_axis(split_axis(positions, 0, sizes_between(lines, 0, x.rank() - 1)), -1, axis);
}

Values top_k(Value x, int64_t axis, const Size& count, bool largest) {
  const Value positions = sorted_positions(x, axis, count, largest);
  return {gather_elements(x, positions, axis), positions};
}

Unique unique(Value x, int64_t axis, bool sorted) {
  Graph& graph = x.graph();
  const Runs runs(keys_of_rows(merge_axes(move_axis(x, axis, 0), 1, x.rank())));
  const Value starts = nonzero(runs.starts);
  const Size& count = starts.size(0);
  const Value ends = slice_axis(pad(starts, {0}, {1}, size_scalar(graph, runs.order.size(0))), 0, 1, count);
  Unique result{{}, gather(runs.order, starts, 0), runs.numbers, ends - starts};
  if (!sorted) {
    const Value order = sorted_positions(result.first, 0, count, false);
    result = {{},
              gather(result.first, order, 0),
              gather(unsorted(iota(graph, count), order), result.inverse, 0),
              gather(result.counts, order, 0)};
  }
  result.values = gather(x, result.first, axis);
  return result;
}

}  // namespace kiln
